"""Measures fractor_django beside its peers. docs/performance.md gives the method."""
