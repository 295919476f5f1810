"""Trains the adapter of `local/trained`. docs/local-judges.md has the commands.

`export_data` needs latentwatch. On CUDA, the other steps need only torch, transformers, safetensors and
scikit-learn on Python 3.12 or later, so that they run on a GPU machine that has nothing else.
"""
