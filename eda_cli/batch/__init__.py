"""Many jobs in one call: planning them, and running them here or on a cluster."""
