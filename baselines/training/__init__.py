"""The loop that every neural method shares."""
