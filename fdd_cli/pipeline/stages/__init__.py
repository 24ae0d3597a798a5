"""The stages that recipes are made of, one in each module."""
