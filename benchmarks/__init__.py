"""Benchmarks, run from a checkout: `python -m benchmarks.drain --help`, and so on."""
