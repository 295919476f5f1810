"""Numbers and tables as text, shared by reports, verdicts and the notebook display of results."""
