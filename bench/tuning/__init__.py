"""Searches for settings on validation data."""
