"""Errors, file handling, locks and progress reporting."""
