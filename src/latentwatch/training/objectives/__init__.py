"""Training objectives. Each turns a batch of scenarios into a loss."""
