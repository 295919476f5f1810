"""Splits, cross-validation, metrics and null distributions."""
