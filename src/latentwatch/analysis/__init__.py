"""The causal audit, and the statistics of the semantic surface area A′."""
