"""The detector contract, its checks and the built-in detectors."""
