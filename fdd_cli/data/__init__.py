"""Domains, their caches, and augmentation."""
