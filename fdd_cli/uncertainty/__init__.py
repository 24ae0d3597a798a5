"""Confidence calibration and label-free error estimation."""
