"""Benchmarks, run from a checkout: `python -m benchmarks.compare --help`, and so on."""
