"""`lineage forget`: rows leave Postgres, the graph and our topics."""
