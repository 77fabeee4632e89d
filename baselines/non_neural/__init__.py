"""Baselines without gradient steps."""
