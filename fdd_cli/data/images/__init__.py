"""Image file decoders. An exported predict.py contains these modules, so they import codec packages lazily."""
