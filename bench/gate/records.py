"""Compares the records of two results directories."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ..analysis.variants import format_variant_name
from ..storage.format import Record
from ..storage.selection import RunFilter
from ..storage.versions import select_latest_revisions
from .compare import (
    MIN_TOLERANCE,
    SAMPLED_NDCG_NAME,
    SAMPLED_RBO_NAME,
    STAGE_0_RECALL,
    STANDARD_ERRORS,
    Comparison,
    Delta,
    Direction,
    Mismatch,
    compute_gated_metrics,
    compute_seed_tolerance,
)
from .costs import compare_costs
from .tolerances import SAMPLED_NDCG, SAMPLED_RBO, TOLERANCE_KEYS, Tolerance

_TOLERANCE_NOTE = (
    f"The same seeds on the same machine repeat exactly, and may move by {MIN_TOLERANCE}. "
    f"Otherwise, three or more old seeds allow {STANDARD_ERRORS} standard errors of their spread."
)
_COST_NOTE = (
    "Costs compare only on the same processor, thread count, precision and PyTorch version, "
    "and times only if no other work competed for the hardware."
)
_TOLERANCE_KEYS_BY_METRIC = {
    STAGE_0_RECALL: "recall@20",
    SAMPLED_NDCG_NAME: SAMPLED_NDCG,
    SAMPLED_RBO_NAME: SAMPLED_RBO,
}


@dataclass(frozen=True)
class CheckOptions:
    """What `compare_records` checks.

    Attributes:
        tolerances: By key of `TOLERANCE_KEYS`. Any other metric's is derived from the old seeds.
        only_regressions: Whether an increase of a metric always passes.
        any_seeds: Whether the new records may have other seeds than the old ones.
        run_filter: The runs to check.
        time_limit: The largest increase of time. None leaves it unchecked.
        memory_limit: The same for the memory peaks.
    """

    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    only_regressions: bool = False
    any_seeds: bool = False
    run_filter: RunFilter = field(default_factory=RunFilter)
    time_limit: Tolerance | None = None
    memory_limit: Tolerance | None = None


def compare_records(
    new: Sequence[Record], old: Sequence[Record], options: CheckOptions
) -> Comparison:
    """Check each selected run of `old` against the same run in `new`, over the old run's stages."""
    options.run_filter.check_names(record.header for record in old)
    has_derived_tolerance = len(options.tolerances) < len(TOLERANCE_KEYS)
    comparison = Comparison("Check", [_TOLERANCE_NOTE] if has_derived_tolerance else [])
    candidates, old_groups = defaultdict(list), defaultdict(list)
    for record in _select_records(new, options.run_filter):
        candidates[_get_name(record)].append(record)
    for record in _select_records(old, options.run_filter):
        if record.stages:
            key = _get_name(record), _get_import_hash(record), tuple(record.stages)
            old_groups[key].append(record)

    old_hashes = set(map(_get_import_hash, old))
    for (name, _, _), old_group in old_groups.items():
        match = _match_records(old_group, candidates[name], options.any_seeds)
        # A reused directory keeps the records of replaced data, which would match themselves.
        if not old_hashes.issuperset(map(_get_import_hash, candidates[name])):
            comparison.rows.append(Mismatch(name, "OTHER DATA"))
        elif isinstance(match, Mismatch):
            comparison.rows.append(match)
        else:
            comparison.rows += _compute_deltas(old_group, match, options)
            limits = options.time_limit, options.memory_limit
            comparison.rows += compare_costs(name, old_group, match, *limits)
    if any(isinstance(row, Mismatch) and row.metric for row in comparison.rows):
        comparison.notes.append(_COST_NOTE)
    if added := sorted(candidates.keys() - {name for name, _, _ in old_groups}):
        comparison.notes.append(f"New, and so not checked: {'; '.join(added)}.")
    return comparison


def _select_records(records: Sequence[Record], run_filter: RunFilter) -> list[Record]:
    """Filter last, because another method's record of an edited backbone can supersede one."""
    latest = select_latest_revisions(records)
    return [r for r in latest if run_filter.matches(r.header.dataset.name, r.header.method)]


def _get_name(record: Record) -> str:
    return f"{record.header.dataset.label} {format_variant_name(record.header)}"


def _get_import_hash(record: Record) -> str:
    return record.header.dataset.import_hash


def _match_records(
    old_group: list[Record], candidates: list[Record], any_seeds: bool
) -> list[Record] | Mismatch:
    """Return the `candidates` that are comparable with `old_group`, or the first unmet filter."""
    old, seeds = old_group[0], [record.header.seed for record in old_group]
    filters: dict[str, Callable[[Record], bool]] = {
        "MISSING": lambda new: any_seeds or new.header.seed in seeds,
        "OTHER PROTOCOL": lambda new: new.header.protocol == old.header.protocol,
        "OTHER DATA": lambda new: _get_import_hash(new) == _get_import_hash(old),
        "MISSING STAGES": lambda new: new.stages.keys() >= old.stages.keys(),
        "OTHER TEST CASES": lambda new: all(
            new.stages[index].test_cases == stage.test_cases for index, stage in old.stages.items()
        ),
    }
    for reason, predicate in filters.items():
        if not (candidates := list(filter(predicate, candidates))):
            return Mismatch(_get_name(old), reason)
    if any_seeds or len(candidates) == len(seeds):
        return candidates
    return Mismatch(_get_name(old), "MISSING SEEDS")


def _compute_deltas(
    old_group: list[Record], new_group: list[Record], options: CheckOptions
) -> list[Delta]:
    name, indices = _get_name(old_group[0]), list(old_group[0].stages)
    old_metrics, new_metrics = (
        [compute_gated_metrics([record.stages[index] for index in indices]) for record in group]
        for group in (old_group, new_group)
    )
    is_exact = _list_conditions(old_group, indices) == _list_conditions(new_group, indices)
    direction = Direction.DOWN if options.only_regressions else Direction.EITHER

    def create_delta(metric: str, old: list[float], new: list[float], scope: str = "") -> Delta:
        default = MIN_TOLERANCE if is_exact else compute_seed_tolerance(old, len(new))
        key = _TOLERANCE_KEYS_BY_METRIC.get(metric, metric)
        tolerance = options.tolerances.get(key, Tolerance(default)).compute_limit(fmean(old))
        return Delta(name, metric + scope, fmean(old), fmean(new), tolerance, direction)

    deltas = [
        create_delta(metric, [m[metric] for m in old_metrics], [m[metric] for m in new_metrics])
        for metric in old_metrics[0]
    ]
    if is_exact:  # changes at two stages, or for two seeds, could cancel in the means
        stage_deltas = (
            create_delta(
                metric,
                [value],
                [new.stages[index].metrics[metric]],
                f", seed {old.header.seed}, stage {index} (worst)",
            )
            for old, new in zip(old_group, new_group, strict=True)
            for index in indices
            for metric, value in old.stages[index].metrics.items()
        )
        deltas.append(max(stage_deltas, key=lambda delta: delta.excess))
    return deltas


def _list_conditions(records: Sequence[Record], indices: Sequence[int]) -> list[object]:
    """Return what must be equal for the stages `indices` of `records` to repeat exactly."""
    return [
        (
            record.header.seed,
            stage.training.precision,
            stage.environment.machine,
            stage.environment.versions["torch"],
        )
        for record in records
        for stage in (record.stages[index] for index in indices)
    ]
