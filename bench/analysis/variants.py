"""A variant is a method with a set of changed settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..storage.format import Header

type Changes = Mapping[str, Any]


def format_variant_name(header: Header) -> str:
    """The method's name followed by its changed settings."""
    return f"{header.method} {format_changes(header.changes)}".strip()


def format_changes(changes: Changes) -> str:
    """`key=value` pairs in key order."""
    return ", ".join(f"{key}={value}" for key, value in sorted(changes.items()))


def drop_keys(changes: Changes, keys: Iterable[str]) -> dict[str, Any]:
    """`changes` without `keys`, in key order."""
    return {key: changes[key] for key in sorted(set(changes) - set(keys))}
