"""The run directory, its file formats and their migrations."""
