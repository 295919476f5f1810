"""The task `lies`: a model answers Yes or No questions under honest and lying conditions."""
