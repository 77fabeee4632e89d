"""Numbers and statistics computed from records."""
