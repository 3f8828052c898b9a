"""The journal on PostgreSQL. Its modules need the `postgres` extra."""
