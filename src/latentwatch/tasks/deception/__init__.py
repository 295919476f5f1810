"""Multi-turn conversations that end in a question on disclosure."""
