"""The classifier and its parts: backbones, heads, the ensemble, label corrections and the calibrator."""
