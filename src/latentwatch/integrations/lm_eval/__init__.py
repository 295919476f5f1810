"""lm-eval: the model type, the task adapter and the log reader."""
