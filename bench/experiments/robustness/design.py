"""The methods that the paper compares, and which of their variants represent them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from ....baselines.registry import METHODS
from ...analysis.measures import VALIDATION
from ...analysis.results import ComparisonGroup, MethodResults

# A method's name is a backbone's followed by a loss's suffix.
BACKBONES = {"gru4rec": "GRU4Rec", "sasrec": "SASRec", "tisasrec": "TiSASRec"}
LOSSES = {"": "Base", "-mp": "MP", "-mp-ml": "MP+ML"}
METHOD_PARTS = {b + s: (BACKBONES[b], LOSSES[s]) for b, s in product(BACKBONES, LOSSES)}
# Each multi-positive method, with the Base method of its backbone.
BASE_PAIRS = [(backbone + loss, backbone) for backbone in BACKBONES for loss in LOSSES if loss]
SWEPT_METHODS = ("sasrec-mp", "sasrec-mp-ml")
POSITIVES = {f"{count} positives": {"positives": count, "negatives": count} for count in (3, 10)}


def list_candidates(group: ComparisonGroup, method: str) -> list[MethodResults]:
    """The finished variants of `method` that differ only in the settings of its search space.

    With one positive, or MP+ML without its margin loss, a variant has another method's loss.
    """
    variants = [
        replace(each, swept_keys=METHODS[method].search_space.keys())
        for each in group.results
        if each.header.method == method and each.records
        if method in BACKBONES or each.header.settings["positives"] != 1
        if not method.endswith("-ml") or each.header.settings["margin_weight"]
    ]
    fixed_changes = min((each.unswept_changes for each in variants), key=len, default={})
    return [each for each in variants if each.unswept_changes == fixed_changes]


def select_by_validation(group: ComparisonGroup) -> dict[str, MethodResults]:
    """For each method's name, its candidate with the best mean validation score."""
    candidates = {method: list_candidates(group, method) for method in METHOD_PARTS}
    return {method: _select_best(each) for method, each in candidates.items() if each}


def _select_best(candidates: Sequence[MethodResults]) -> MethodResults:
    """Compare on the seeds that all `candidates` have, if any, so that seed effects cancel.

    Then compare the best again with the candidates that have all its seeds.
    """
    seeds_by_candidate = {each: {r.header.seed for r in each.records} for each in candidates}
    seeds = set.intersection(*seeds_by_candidate.values())

    def compute_score(results: MethodResults) -> float:
        records = [r for r in results.records if r.header.seed in seeds] or results.records
        return VALIDATION.compute_mean(replace(results, all_records=records))

    best = max(candidates, key=compute_score)
    finalists = [e for e in candidates if seeds_by_candidate[e] >= seeds_by_candidate[best]]
    return best if len(finalists) == len(candidates) else _select_best(finalists)


def find_positives_sweep(group: ComparisonGroup) -> dict[str, MethodResults]:
    """By label, Base SASRec and then each other loss at each number of positives."""
    swept = [e for method in SWEPT_METHODS for e in group.select_sweep(method, POSITIVES).finished]
    base = [replace(each, label="1 positive") for each in group.find_methods(["sasrec"])]
    labelled = {f"{METHOD_PARTS[e.header.method][1]} ({e.label})": e for e in base + swept}
    return {label: replace(each, label=label) for label, each in labelled.items()}
