"""Creates the pipeline in all four services, and starts its log again when it is broken."""
