"""Rubrics, judges, consensus and agreement."""
