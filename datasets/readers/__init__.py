"""From a file or a DataFrame to an event table."""
