"""The user's labelled conversations, replayed through a model."""
