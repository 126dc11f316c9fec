"""How a pipeline and its workers are doing."""
