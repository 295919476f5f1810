"""Rater tables and their reliability."""
