"""Feature extraction, its cache, and inference on extracted features."""
