"""A flow's rows and answers as one signed file, for someone without access to our services."""
