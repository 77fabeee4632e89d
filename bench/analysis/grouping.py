"""Sorts records into comparison groups."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...baselines.registry import METHODS
from ..evaluation.protocols import get_protocol
from ..storage.format import Record
from ..storage.versions import get_comparison_key, select_latest_revisions
from .published import load_reference_records
from .results import ComparisonGroup, MethodResults
from .variants import drop_keys, format_changes, format_variant_name


def group_records(
    records: Iterable[Record],
    updates: int | None = None,
    sweep_keys: Mapping[str, Collection[str]] = {},
) -> list[ComparisonGroup]:
    """One group for each protocol and version of a dataset.

    Args:
        records: Those of superseded code are dropped.
        updates: The last update to score. By default, that of the furthest seed of any method.
        sweep_keys: By method, the settings that the experiments sweep.
    """
    by_data: dict[tuple[str, ...], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in select_latest_revisions(records):
        header = record.header
        by_data[get_comparison_key(header)][format_variant_name(header)].append(record)
    version_counts = Counter(key[:2] for key in by_data)

    groups = []
    for (protocol_name, name, import_hash, family), variants in sorted(by_data.items()):
        unlabelled = [MethodResults("", seeds) for seeds in variants.values()]
        results = [replace(each, label=format_label(each, unlabelled)) for each in unlabelled]
        results = list(_assign_peers(sorted(results, key=_get_sort_key), sweep_keys))
        # A run that has not been extended describes the dataset as it was before an append.
        datasets = (record.header.dataset for seeds in variants.values() for record in seeds)
        dataset, protocol = max(datasets, key=lambda each: each.stages), get_protocol(protocol_name)
        version = f" {import_hash[:8]}" + f" like {family}" * (family != name)
        label = dataset.label + version * (version_counts[protocol_name, name] > 1)
        group = ComparisonGroup(dataset, protocol, label, results, sweep_keys, updates is not None)
        furthest = max(each.completed_update_count for each in results)
        last_stage = protocol.get_last_stage(dataset, furthest if updates is None else updates)
        groups.append(group.select_stages(last_stage))
    return groups


def add_reference_records(
    records: Sequence[Record], updates: int | None = None, include_reference: bool | None = None
) -> list[Record]:
    """`records` and the packaged records of the variants they lack, on the same data and updates.

    By default, reference records are added on the datasets where a user's method has run.
    """
    added = []
    for group in group_records(records, updates):
        if not (group.has_plugin if include_reference is None else include_reference):
            continue
        present = {format_variant_name(each.header) for each in group.results}
        for record in load_reference_records():
            stages = {i: stage for i, stage in record.stages.items() if i <= group.last_stage}
            if (
                get_comparison_key(record.header) == get_comparison_key(group.results[0].header)
                and format_variant_name(record.header) not in present
                and len(stages) > group.last_stage
            ):
                added.append(Record(record.header, stages, is_reference=True))
    return [*records, *added]


def _get_peer_key(results: MethodResults, sweep_keys: Mapping[str, Collection[str]]) -> str | None:
    """The changes that no sweep varies and no method has as a default. None for a plugin."""
    header = results.header
    methods = [method for method in METHODS.values() if method.protocol == header.protocol]
    defaults = [(k, f.default) for m in methods for k, f in m.settings_type.model_fields.items()]
    usual_keys = [key for key, value in header.changes.items() if (key, value) in defaults]
    usual_keys += ["precision", *sweep_keys.get(header.method, ())]
    is_built_in = header.method in METHODS and not results.is_plugin
    return format_changes(drop_keys(header.changes, usual_keys)) if is_built_in else None


def _assign_peers(
    results: Sequence[MethodResults], sweep_keys: Mapping[str, Collection[str]]
) -> Iterator[MethodResults]:
    keys = {each: _get_peer_key(each, sweep_keys) for each in results}
    for each, key in keys.items():
        peers = [p for p in results if p is not each and key is not None and keys[p] == key]
        # A count baseline has only the noise of the validation split, so it is no network's peer.
        yield replace(each, peers=[peer for peer in peers if peer.is_neural >= each.is_neural])


def format_label(results: MethodResults, group: Sequence[MethodResults]) -> str:
    """The label of `results`, with its backbone and what distinguishes it within `group`."""
    header, headers, unswept = (
        results.header,
        [each.header for each in group],
        results.unswept_changes,
    )
    siblings = [other.changes for other in headers if other.method == header.method]
    common = [k for k, value in unswept.items() if all(s.get(k) == value for s in siblings)]
    is_ambiguous = any(h.label == header.label and h.method != header.method for h in headers)
    name = header.method if is_ambiguous else header.label
    changes = format_changes(drop_keys(unswept, set(common) - {"backbone"}))
    remarks = ", ".join(filter(None, [changes, "reference" * results.is_reference]))
    return f"{name} ({remarks})" if remarks else name


def _get_sort_key(results: MethodResults) -> tuple[int, int, str]:
    names, header = list(METHODS), results.header
    index = names.index(header.method) if header.method in names else len(names)
    return index, len(header.changes), results.label
