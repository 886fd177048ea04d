"""Why pods wait for a node."""
