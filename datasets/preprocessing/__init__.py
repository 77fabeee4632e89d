"""Ordering, sessions, filters and splits of an event table."""
