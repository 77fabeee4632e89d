"""Keeps a plugin's name unique in a results directory.

A new digest under a known name supersedes the earlier records. That is right for an edit, and
would hide the results of a different plugin that has the same name.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..baselines.plugins import PluginSource
from ..datasets.errors import InputError
from ..datasets.files import write_file
from .run_spec import RunSpec
from .storage.format import Record
from .storage.store import Store
from .storage.versions import check_method_name, find_latest_plugins, get_plugin_digests


def register_plugins(runs: Sequence[RunSpec], store: Store) -> None:
    """Note where the plugins of `runs` are, or raise `InputError` if a name in `store` is taken.

    Records hold no paths. The paths are kept in the work directory, relative to `store.root`, so
    that they stay valid if a project is copied together with its results.
    """
    sources = {s.digest: s for run in runs for s in (run.method.source, run.backbone_source) if s}
    if not sources:
        return
    latest = find_latest_plugins(record.header for record in store.read_records())
    for run in runs:
        for key, digest in get_plugin_digests(run.header).items():
            previous, latest[key] = latest.get(key), run.header
            if previous and (previous_digest := get_plugin_digests(previous)[key]) != digest:
                *_, kind, name = key
                if kind == "method":
                    check_method_name(previous, run.header)
                previous_source = sources.get(previous_digest)
                previous_path = previous_source and previous_source.path
                previous_path = previous_path or _read_path(store, previous_digest)
                _check_same_file(kind, name, previous_path, sources[digest])
    for digest, source in sources.items():
        if source.path:
            relative_path = os.path.relpath(source.path, store.root.resolve())
            write_file(_get_note_path(store, digest), os.fsencode(relative_path))


def add_plugin_references(records: Sequence[Record], store: Store) -> list[Record]:
    """Return `records` with `plugin_references` that load from the working directory.

    A plugin has none if it is a `module:Class`, or if `store` has not noted its path.
    """
    located = []
    for record in records:
        header, references = record.header, {}
        for key, digest in get_plugin_digests(header).items():
            kind, name = key[-2:]
            short_name = (header.source_name or "") if kind == "method" else name
            location, _, class_name = short_name.rpartition(":")
            if location.endswith(".py") and (path := _read_path(store, digest)):
                references[kind] = f"{os.path.relpath(path)}:{class_name}"
        located.append(replace(record, plugin_references=references))
    return located


def _check_same_file(kind: str, name: str, previous_path: str | None, source: PluginSource) -> None:
    """A file that no longer exists counts as moved to `source.path`."""
    if not (previous_path and source.path and Path(previous_path).exists()):
        return
    if Path(previous_path).resolve() != Path(source.path).resolve():
        remedy = "Set another `name` on one class" if kind == "method" else "Rename one file"
        raise InputError(
            f"{previous_path} and {source.path} both define the {kind} {name}, so one would hide "
            f"the other's records. {remedy}, or use another results directory."
        )


def _read_path(store: Store, digest: str) -> str | None:
    if not (note_path := _get_note_path(store, digest)).exists():
        return None
    return str((store.root / os.fsdecode(note_path.read_bytes())).resolve())


def _get_note_path(store: Store, digest: str) -> Path:
    return store.get_work_directory("plugins") / f"{digest}.path"
