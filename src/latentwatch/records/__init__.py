"""Stored types: runs, samples and traces."""
