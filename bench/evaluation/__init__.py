"""Protocols, the stage loop, metrics and probes."""
