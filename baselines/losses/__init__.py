"""Losses over the whole catalogue."""
