"""Diagnosis that several collectors share. It does no I/O."""
