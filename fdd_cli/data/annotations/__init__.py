"""The target labels that users give with `--labels`."""
