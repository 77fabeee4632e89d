"""Which records are of the current version of a method, a backbone and an appended dataset."""

import json
from collections.abc import Hashable, Iterable
from dataclasses import replace

from ...datasets.errors import InputError
from ...datasets.staged import DatasetInfo
from .format import Header, Record


def select_latest_revisions(records: Iterable[Record]) -> list[Record]:
    """Return the `records` that no other version supersedes, sorted by seed.

    The latest version of a plugin is the one that a run on that dataset requested last. Each
    header gets the longest version of its dataset, so all runs count the same updates.
    """
    records = sorted(records, key=lambda record: record.header.seed)
    datasets = find_longest_datasets(record.header.dataset for record in records)
    for index, record in enumerate(records):
        dataset = record.header.dataset
        longest = datasets[dataset.name, dataset.import_hash]
        if longest.content_hash != dataset.content_hash:
            update = {"dataset": longest.model_copy(update={"recipe": dataset.recipe})}
            records[index] = replace(record, header=record.header.model_copy(update=update))
    latest: dict[Hashable, Hashable] = {}
    for header in sorted((record.header for record in records), key=_get_recency):
        latest |= _get_versions(header)
    return [record for record in records if _get_versions(record.header).items() <= latest.items()]


def find_longest_datasets(datasets: Iterable[DatasetInfo]) -> dict[tuple[str, str], DatasetInfo]:
    """Return the one of `datasets` with the most stages, for each name and `import_hash`.

    Raises `InputError` if it does not extend another: run ids would not tell their stages apart.
    """
    longest: dict[tuple[str, str], DatasetInfo] = {}
    for dataset in sorted(datasets, key=lambda dataset: -dataset.stages):
        other = longest.setdefault((dataset.name, dataset.import_hash), dataset)
        if not other.extends(dataset):
            raise InputError(
                f"The records are of two versions of {dataset.name}, with different appended "
                f"events: {other.content_hash[:16]} and {dataset.content_hash[:16]}. Keep them in "
                "separate results directories."
            )
    return longest


def have_conflicting_versions(first: Header, second: Header) -> bool:
    """Return whether one of the runs `first` and `second` supersedes the other."""
    versions = _get_versions(first)
    return any(versions.get(key, value) != value for key, value in _get_versions(second).items())


def get_comparison_key(header: Header) -> tuple[str, ...]:
    """Return the protocol and the data of `header`. Only runs that agree on these are compared."""
    dataset = header.dataset
    return header.protocol, dataset.name, dataset.import_hash, dataset.family


def get_plugin_digests(header: Header) -> dict[tuple[str, ...], str]:
    """Return the digest of each plugin of `header`, by comparison key, kind and name."""
    key = get_comparison_key(header)
    digests = {
        (*key, "method", header.method): header.source,
        (*key, "backbone", str(header.changes.get("backbone"))): header.backbone_source,
    }
    return {plugin_key: digest for plugin_key, digest in digests.items() if digest}


def find_latest_plugins(headers: Iterable[Header]) -> dict[tuple[str, ...], Header]:
    """Return the last requested of `headers` for each key of `get_plugin_digests`."""
    ordered = sorted(headers, key=_get_recency)
    return {key: header for header in ordered for key in get_plugin_digests(header)}


def check_method_name(recorded: Header, incoming: Header) -> None:
    """Raise `InputError` if `incoming` would supersede `recorded`, which is of another class."""
    names = {recorded.source_name, incoming.source_name}
    if recorded.source != incoming.source and len(names - {None}) > 1:
        raise InputError(
            f"{recorded.source_name} and {incoming.source_name} are both named {recorded.method}, "
            "so one would hide the other's records. Set another `name` on one class, or use "
            "another results directory. If one replaces the other, move away the earlier "
            f"{recorded.dataset.name}/{recorded.method}-*.jsonl."
        )


def _get_recency(header: Header) -> float:
    return header.requested.timestamp() if header.requested else header.revision


def _get_versions(header: Header) -> dict[Hashable, Hashable]:
    """Map each lineage of `header` to its version. A lineage has one current version."""
    changes = "" if header.source else json.dumps(header.changes, sort_keys=True)
    versions: dict[Hashable, Hashable] = {
        (get_comparison_key(header), header.method, changes): header.revision
    }
    versions.update(get_plugin_digests(header).items())
    return versions
