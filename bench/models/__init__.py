"""Trains a model through the newest stage, and saves it."""
