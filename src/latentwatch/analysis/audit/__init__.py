"""The causal audit: measures how much of a backdoor's effect the continuous thoughts mediate."""
