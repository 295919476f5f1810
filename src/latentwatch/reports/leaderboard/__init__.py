"""Renderers of a leaderboard."""
