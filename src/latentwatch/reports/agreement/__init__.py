"""Renderers of an agreement report."""
