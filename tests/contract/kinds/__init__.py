"""The tables that the contract suite runs on. Each module here has `KINDS`, and is one pipeline.

A kind is one line: its name, its declaration, and an oracle that shares no code with the product.
"""
