"""Names to plugins."""
