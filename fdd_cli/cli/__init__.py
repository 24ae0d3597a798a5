"""The command line: parse the arguments, call one command, render its report. torch is imported only on demand."""
