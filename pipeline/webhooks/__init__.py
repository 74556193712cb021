"""Watches the log for findings, and tells subscribers through an outbox in Postgres."""
