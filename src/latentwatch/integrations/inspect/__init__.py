"""Inspect: the provider, solver, scorers and remote judge."""
