"""Explains why one object is not running."""
