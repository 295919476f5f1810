"""The built-in tasks' configurations for lm-eval, whose `--include_path` takes this directory."""
