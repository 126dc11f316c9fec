"""Benchmarks, run from a checkout: `python -m benchmarks.drain` or `.compare`."""
