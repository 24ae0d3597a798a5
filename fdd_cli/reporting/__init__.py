"""HTML pages, plots and result tables."""
