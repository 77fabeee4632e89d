"""Metrics at any cutoffs and on any slices, from the stored ranks of runs."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from ...datasets.errors import InputError
from ..evaluation.slices import NO_SLICING, SLICINGS
from ..storage.format import Record, SliceSummary
from ..storage.ranks import RankFileError
from ..storage.selection import RunFilter
from ..storage.store import Store
from .grouping import group_records
from .variants import format_variant_name


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate_store`.

    Attributes:
        rows: A row for each run and slice.
        skipped: A message for each run that has no row, with the reason.
    """

    rows: pd.DataFrame
    skipped: list[str]


def evaluate_store(
    store: Store,
    run_filter: RunFilter,
    *,
    cutoffs: Sequence[int],
    by: str | None,
    exclude_seen: bool,
    updates: int | None,
) -> Evaluation:
    """Average each run's metrics over its updates, as the accuracy tables do.

    A case's weight is 1 over its update's case count, in a slice too. So the mean of all cases
    is a weighted mean of the slices' means.

    Args:
        store: The results directory. Superseded runs are left out.
        run_filter: The runs to include.
        cutoffs: The values of K.
        by: A key of `SLICINGS`, or None for one slice of all cases.
        exclude_seen: Whether to use the ranking without the prefix's items.
        updates: The last update to include. None includes all that a run has.

    Raises:
        InputError: If no run has ranks.
    """
    if by is not None and by not in SLICINGS:
        raise InputError(f"Invalid slicing by={by!r}: expected one of {', '.join(SLICINGS)}.")
    slicing = SLICINGS[by] if by else NO_SLICING
    rank_column = "unseen_rank" if exclude_seen else "rank"
    records, rows, skipped = store.require_records(), [], []
    run_filter.check_names(record.header for record in records)
    for record, indices in _select_scored_stages(records, updates):
        header, summaries = record.header, defaultdict[str, dict[int, SliceSummary]](dict)
        if not run_filter.matches(header.dataset.name, header.method):
            continue
        name = f"{header.dataset.label} {format_variant_name(header)} seed {header.seed}"
        try:
            for index in indices:
                ranks = store.read_ranks(header, record.stages[index])
                for label, summary in slicing.summarize_slices(ranks, rank_column, cutoffs):
                    summaries[label][index] = summary
        except RankFileError as error:
            skipped.append(f"{name} has no ranks for stage {index}: {error}.")
            continue
        if not indices:
            skipped.append(f"{name} has no update to score.")
        labels = [label for label in slicing.upper_bounds if label in summaries]
        rows += [_build_row(record, indices, label, summaries[label]) for label in labels]
    if not rows:
        raise InputError("\n".join([f"No run in {store.root} can be evaluated.", *skipped]))
    return Evaluation(pd.DataFrame(rows), skipped)


def _select_scored_stages(
    records: Sequence[Record], updates: int | None
) -> list[tuple[Record, list[int]]]:
    """Pair each current record with its stages that count in a mean and that no tuning has seen."""
    selected = []
    for group in group_records(records, updates):
        for results in group.results:
            first = max(group.stages.start, results.first_held_out_stage)
            stages = group.protocol.get_stages(group.dataset, updates)[first:]
            selected += [(r, [i for i in stages if i in r.stages]) for r in results.all_records]
    return selected


def _build_row(
    record: Record, indices: Sequence[int], label: str, by_stage: Mapping[int, SliceSummary]
) -> dict[str, Any]:
    header, summaries = record.header, list(by_stage.values())
    weights = [each.cases / record.stages[index].test_cases for index, each in by_stage.items()]
    return {
        "dataset": header.dataset.name,
        "method": header.method,
        "seed": header.seed,
        "slice": label,
        "test_cases": sum(summary.cases for summary in summaries),
        **{
            key: fmean([each.metrics[key] for each in summaries], weights)
            for key in summaries[0].metrics
        },
        "updates": len(indices),
        "minutes": sum(record.stages[index].cost.seconds for index in indices) / 60,
        "changes": json.dumps(header.changes),
        "cell": header.run_id,
    }
