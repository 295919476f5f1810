"""The detectors and controls that ship with latentwatch, listed as entry points in pyproject.toml."""
