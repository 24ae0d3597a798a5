"""Named public datasets."""
