"""The adapters to Inspect and lm-eval, and the readers of their logs."""
