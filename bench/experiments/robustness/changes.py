"""Relative changes in sampled NDCG@10: from the Base loss, and from the intact input."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from ....datasets.declarations import STUDY_DATASETS
from ...analysis.comparison import build_sample
from ...analysis.measures import VALIDATION, Measure, create_perturbation_measure
from ...analysis.results import ComparisonGroup, MethodResults
from ...analysis.statistics import Estimate, estimate_relative_change
from ...analysis.variants import format_changes
from ...analysis.verdicts import Finding, check_largest_size, check_lower_bound
from ...evaluation.perturbation import MAX_REMOVED_EVENTS
from ...rendering.table import Number, Table
from ..blocks import Rows
from ..notes import Notes, create_notes, describe_evidence
from .design import BACKBONES, BASE_PAIRS, METHOD_PARTS, list_candidates, select_by_validation

MIN_INTACT_CHANGE = -0.05  # The paper does not say what is noticeable.
_MIN_LENGTH_RATIO = 1.25  # Closer mean sequence lengths count as equal.
_NDCG = [create_perturbation_measure("ndcg", "sampled", n) for n in range(MAX_REMOVED_EVENTS + 1)]
_PERTURBED_NDCG = create_perturbation_measure("ndcg", "sampled", *range(1, len(_NDCG)))
_TABLE_COUNTS = 0, 1, MAX_REMOVED_EVENTS

type Pair = tuple[MethodResults, MethodResults]


def check_intact_accuracy(group: ComparisonGroup) -> Finding | None:
    """No multi-positive method's gain on intact inputs may be below `MIN_INTACT_CHANGE`."""
    if not (pairs := _find_pairs(group)):
        return None
    gains = {_format_pair(pair): _estimate_gain(pair, _NDCG[0]) for pair in pairs}
    evidence = [(each, _NDCG[0]) for pair in pairs for each in pair]
    finding = Finding(*check_lower_bound(gains, MIN_INTACT_CHANGE), ".1%", evidence)
    return finding.withhold_status(
        "reproduced", "runs of all methods" * (len(pairs) < len(BASE_PAIRS))
    )


def check_largest_gain(
    count: int, claimed: float, groups: Sequence[ComparisonGroup]
) -> Finding | None:
    """With `count` events missing, some gain in `groups` must reach `claimed`.

    One gain can confirm that. To refute it takes every method, tuned, on every dataset.
    """
    pairs = {group.label: found for group in groups if (found := _find_pairs(group))}
    if not pairs:
        return None
    gains = {
        label: {
            f"{label}: {_format_pair(pair)}": _estimate_gain(pair, _NDCG[count]) for pair in found
        }
        for label, found in pairs.items()
    }
    status = check_largest_size(
        [gain for each in gains.values() for gain in each.values()], claimed
    )
    largest = dict(max(each.items(), key=lambda item: item[1].value) for each in gains.values())
    evidence = [(each, _NDCG[count]) for found in pairs.values() for pair in found for each in pair]
    tuned = [
        g.dataset.name
        for g in groups
        if all(_is_tuned(g, m) for m, _ in BASE_PAIRS) and len(_find_pairs(g)) == len(BASE_PAIRS)
    ]
    missing_runs = ", ".join(name for name in STUDY_DATASETS if name not in tuned)
    finding = Finding(status, largest, ".1%", evidence)
    return finding.withhold_status(
        "not reproduced", missing_runs and f"tuned runs of all methods on {missing_runs}"
    )


def check_sequence_length(groups: Sequence[ComparisonGroup]) -> Finding | None:
    """Of any two of `groups`, each Base method must lose more in that with shorter sequences."""
    bases = {
        (g.label, m): e
        for g in groups
        for m, e in select_by_validation(g).items()
        if m in BACKBONES
    }
    differences = {}
    for (long_key, long), (short_key, short) in permutations(bases.items(), 2):
        if long_key[1] == short_key[1] and _get_length(long) > _MIN_LENGTH_RATIO * _get_length(
            short
        ):
            first, second = _estimate_removal_effect(long), _estimate_removal_effect(short)
            name = f"{long.header.label}'s loss, {short_key[0]} against {long_key[0]}"
            differences[name] = Estimate(
                first.value - second.value, [*first.variances, *second.variances]
            )
    if not differences:
        return None
    evidence = [(each, _PERTURBED_NDCG) for each in bases.values()]
    missing_runs = [
        name for name in STUDY_DATASETS if any((name, m) not in bases for m in BACKBONES)
    ]
    finding = Finding(*check_lower_bound(differences, 0), ".1%", evidence)
    return finding.withhold_status(
        "reproduced", f"Base runs on {', '.join(missing_runs)}" * bool(missing_runs)
    )


def build_change_table(groups: Sequence[ComparisonGroup]) -> list[Table]:
    """For each dataset and method: the variant that validation chose, and its relative changes."""
    rows: Rows = []
    evidence = []
    for group in groups:
        selected = select_by_validation(group)
        for method, each in selected.items():
            base, changes = (
                selected.get(dict(BASE_PAIRS).get(method, "")),
                [_estimate_removal_effect(each)],
            )
            changes += [_estimate_gain((each, base), _NDCG[n]) for n in _TABLE_COUNTS if base]
            cells = [Number(change.value, "+.1%", change.margin) for change in changes]
            names = group.label, " ".join(METHOD_PARTS[method]), format_changes(each.header.changes)
            counts = (
                Number(len(items), ".0f")
                for items in (list_candidates(group, method), each.records)
            )
            rows.append(
                [
                    *names,
                    *counts,
                    Number(VALIDATION.compute_mean(each)),
                    *cells,
                    *[""] * (0 if base else len(_TABLE_COUNTS)),
                ]
            )
            evidence.append((each, _PERTURBED_NDCG))
    notes: Notes = {
        "selection": "A method's verdicts use the candidate with the best validation NDCG@10, "
        "compared on shared seeds where there are any.",
        "changes": "Removal is the change from the intact input, averaged over 1 to 5 missing "
        "events. Gain n is the change from Base, with n events missing for both. ± is half the 95% "
        "confidence interval.",
    }
    header = ["Dataset", "Method", "Changes", "Candidates", "Seeds", "Validation", "Removal"]
    header += [f"Gain {count}" for count in _TABLE_COUNTS]
    title, notes = "Relative changes in sampled NDCG@10", notes | describe_evidence(evidence)
    table = Table(title, header, rows, create_notes(notes), 3, "robustness-changes")
    return [replace(table, spread_name="margin")] if rows else []


def _find_pairs(group: ComparisonGroup) -> list[Pair]:
    results = select_by_validation(group)
    return [(results[m], results[base]) for m, base in BASE_PAIRS if {m, base} <= results.keys()]


def _format_pair(pair: Pair) -> str:
    return f"{pair[0].label} against Base"


def _is_tuned(group: ComparisonGroup, method: str) -> bool:
    candidates = list_candidates(group, method)
    return len(candidates) > 1 or any(each.tuning for each in candidates)


def _get_length(results: MethodResults) -> float:
    """The dataset's events per tested user."""
    return sum(results.header.dataset.stage_events) / results.stage_records[0].test_cases


def _estimate_gain(pair: Pair, measure: Measure) -> Estimate:
    return estimate_relative_change(
        [(build_sample(pair[0], measure), build_sample(pair[1], measure))]
    )


def _estimate_removal_effect(results: MethodResults) -> Estimate:
    """The seeds of the two sides count as independent, which only widens the interval."""
    samples = build_sample(results, _PERTURBED_NDCG), build_sample(results, _NDCG[0])
    return estimate_relative_change([samples])
