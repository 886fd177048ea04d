"""Generators of the input for gpustall and its peers."""
