"""Image transforms for training."""
