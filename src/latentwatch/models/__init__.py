"""Loads and runs causal language models, with or without continuous thoughts."""
