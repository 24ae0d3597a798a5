"""The training pipeline (data loaders, recipes, stages and finalization), and access to its stored results."""
