"""Active learning: acquisition of images to label, and label correction."""
