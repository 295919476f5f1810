"""Renders the result of `latentwatch benchmark`."""
