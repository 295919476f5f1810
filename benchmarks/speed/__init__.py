"""Speed benchmarks against other tools. `make bench` runs them; docs/performance.md has the results."""
