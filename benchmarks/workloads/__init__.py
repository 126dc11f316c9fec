"""The jobs that the harness can run: their events, and the tables that those must give."""
