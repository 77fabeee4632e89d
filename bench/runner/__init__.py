"""Executes runs, each job in a separate process, locally or on a cluster."""
