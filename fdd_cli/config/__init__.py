"""The run spec, presets and sweep files."""
