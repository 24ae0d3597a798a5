"""Devices, precision, compilation, seeding, worker processes and process groups."""
