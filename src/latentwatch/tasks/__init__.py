"""The task contract, protocols and behaviour rates, and the built-in tasks."""
