"""The TOML file that tuning writes. Several searches may share one file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from ...datasets.digests import hash_text
from ...datasets.errors import InputError
from ...datasets.files import write_file
from ..run_spec import TUNED
from ..runner.display import print_message


def read_tuned_settings(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the text of `path` and its tables by method name. Both are empty if it is missing.

    Raises:
        InputError: If the file has settings that tuning did not write. No search ran with them.
    """
    try:
        text = path.read_text("utf-8-sig") if path.exists() else ""
        tables = tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a file of tuned settings: {error}") from error
    for key, value in tables.items():
        if not (isinstance(value, Mapping) and TUNED in value):
            raise InputError(
                f"{path} has the key {key!r}, which tuning did not write. Choose another --out. "
                "To tune with those settings fixed, pass this file as --settings."
            )
    return text, tables


def write_tuned_settings(path: Path, tables: Mapping[str, Any], backup_directory: Path) -> None:
    """Add or replace `tables` in `path`. If that drops any text, back up the old file first."""
    old_text, old_tables = read_tuned_settings(path)
    new_text = tomli_w.dumps({**old_tables, **tables})
    if old_text not in new_text:
        backup_path = backup_directory / f"{hash_text(old_text)}.toml"
        write_file(backup_path, old_text.encode())
        print_message(f"The earlier {path} is kept as {backup_path}.")
    write_file(path, new_text.encode())
