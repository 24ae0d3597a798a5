"""Readers of directory trees, list files and tables."""
