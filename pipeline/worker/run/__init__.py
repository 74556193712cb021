"""`lineage run`: the processes and threads around the loop."""
