"""Streams for `INORDER_STREAMS`. `BENCHMARK_CASE` chooses among a module's alternatives."""
