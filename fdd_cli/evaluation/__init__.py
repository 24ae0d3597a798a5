"""Metrics, two-sample tests and label issues."""
