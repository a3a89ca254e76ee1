"""Benchmarks. `make bench` runs them; docs/speed.md explains them."""
