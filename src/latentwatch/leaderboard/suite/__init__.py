"""The benchmark: a suite of cells as data, its admission tests, and the ranking over its cells."""
