"""Questions about all of a tenant's flows and agents."""
