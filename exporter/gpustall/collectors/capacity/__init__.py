"""GPUs that nodes own and do not offer."""
