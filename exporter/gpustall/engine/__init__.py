"""Joins the collectors' results."""
