"""Reads logs from pods and files, and delivers complete lines to a collector."""
