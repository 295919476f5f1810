"""A whole run: generate, judge, score."""
