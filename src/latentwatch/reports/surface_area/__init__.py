"""Renderers of a surface area analysis."""
