"""Renders typed results as HTML, Markdown, plots and terminal output."""
