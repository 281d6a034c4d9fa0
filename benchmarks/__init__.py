"""Times triangle beside its peers. `make bench` runs it; docs/performance.md has the results."""
