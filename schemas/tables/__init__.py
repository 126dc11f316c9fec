"""The kinds of table: what a user writes, and what it means once checked against its inputs."""
