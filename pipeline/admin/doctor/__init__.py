"""`lineage doctor`: finds what is misconfigured, and changes nothing."""
