"""What everything that talks to PostgreSQL shares: connections, errors, statements and COPY."""
