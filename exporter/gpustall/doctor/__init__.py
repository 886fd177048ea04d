"""One-off diagnosis: reads saved files, and prints reports."""
