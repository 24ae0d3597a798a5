"""Adversarial losses, one module for each `--method`."""
