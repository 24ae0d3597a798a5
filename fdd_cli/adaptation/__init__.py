"""Label-free adaptation: alignment, pseudo-labels, class priors, zero-shot classifiers and model selection."""
