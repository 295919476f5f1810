"""Generates the manual's reference pages, JSON schemas and results page. `make docs` runs it."""
