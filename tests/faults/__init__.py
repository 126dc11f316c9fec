"""Drives real workers under load through seeded faults, then checks every table."""
