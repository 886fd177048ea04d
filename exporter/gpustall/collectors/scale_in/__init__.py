"""Whether the next scale-in would remove busy pods before idle ones."""
