"""Statistics, nearest neighbors and linear models that several packages share."""
