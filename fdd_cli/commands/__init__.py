"""One function for each command: validate the arguments, call the library, write the result. The Python interface."""
