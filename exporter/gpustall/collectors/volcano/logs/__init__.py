"""Turns the lines of Volcano's components into counts and state."""
