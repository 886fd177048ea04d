"""Slinky's NodeSets and their workers."""
