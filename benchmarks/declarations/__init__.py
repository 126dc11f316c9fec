"""Streams for `INORDER_STREAMS`, which the variants of the workloads run."""
