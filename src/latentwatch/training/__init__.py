"""Training of model organisms."""
