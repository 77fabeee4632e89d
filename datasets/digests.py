"""The short hash behind run ids, plugin digests and the names of tuning files."""

import hashlib


def hash_text(text: str) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]
