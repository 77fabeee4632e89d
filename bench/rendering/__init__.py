"""From tables and figures to the terminal and to files."""
