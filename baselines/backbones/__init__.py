"""Networks that turn a prefix into a state."""
