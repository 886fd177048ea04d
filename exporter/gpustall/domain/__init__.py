"""Shared types and rules with no I/O: compact records, the snapshot, causes and findings."""
