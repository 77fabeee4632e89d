"""The paper's claims, and the paper as an experiment."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from ....baselines.registry import METHODS
from ....datasets.declarations import STUDY_DATASETS
from ...analysis.comparison import build_sample
from ...analysis.measures import create_perturbation_measure
from ...analysis.results import ComparisonGroup
from ...analysis.statistics import estimate_contrast
from ...analysis.verdicts import Finding
from ...evaluation.perturbation import MAX_REMOVED_EVENTS
from ...evaluation.protocols import LEAVE_LAST_TWO_PROTOCOL
from ...rendering.table import Number, TextCell
from ..experiment import Artifact, Claim, Experiment, PooledClaim, RunGrid, create_superiority_check
from . import changes
from .artifacts import (
    ACCURACY_QUANTITIES,
    RANKINGS,
    build_accuracy_tables,
    build_dataset_table,
    build_incremental_figure,
    build_paper_figures,
    build_similarity_tables,
)
from .design import (
    BACKBONES,
    BASE_PAIRS,
    METHOD_PARTS,
    POSITIVES,
    SWEPT_METHODS,
    find_positives_sweep,
    select_by_validation,
)

_ML_1M = ["ml-1m"]
_SCOPE = "the paper's datasets"


def _create_loss_claim(
    claim_id: str, better: Sequence[str], worse: str, quantities: Sequence[str], first_count: int
) -> Claim:
    """On every backbone, each loss (a suffix) of `better` must beat `worse` in `quantities`.

    Those are averaged over `first_count` or more removed events.
    """
    keys = [(backbone + loss, backbone + worse) for backbone in BACKBONES for loss in better]
    counts = range(first_count, MAX_REMOVED_EVENTS + 1)
    measures = [create_perturbation_measure(each, "sampled", *counts) for each in quantities]
    evidence = f"robustness-{'accuracy' if quantities == ACCURACY_QUANTITIES else 'rls'}-sampled"
    check = create_superiority_check(keys, measures, select_by_validation)
    return Claim(claim_id, _STATEMENTS[claim_id], check, evidence, STUDY_DATASETS)


def _create_decrease_claim(claim_id: str, quantity: str, count: int) -> Claim:
    """`quantity` with `count` events removed must fall as the number of positives rises."""
    keys = [*pairwise(["Base (1 positive)", *(f"MP ({label})" for label in POSITIVES)])]
    measure = create_perturbation_measure(quantity, "sampled", count)
    check = create_superiority_check(keys, [measure], find_positives_sweep)
    return Claim(claim_id, _STATEMENTS[claim_id], check, "robustness-4", _ML_1M)


def _check_rank_drop(method: str, sign: int, bound: int, group: ComparisonGroup) -> Finding | None:
    """The paper does not say in which ranking it counts the drop, so both must agree."""
    if group.dataset.family != "ml-1m" or not (results := select_by_validation(group).get(method)):
        return None
    measures = {str(r): create_perturbation_measure("rank_drop", r, 1) for r in RANKINGS}
    drops = {r: estimate_contrast((1, build_sample(results, m))) for r, m in measures.items()}
    finding = Finding("inconclusive", drops, ".1f", [(results, m) for m in measures.values()])
    if all(sign * (drop.value - bound) > drop.margin for drop in drops.values()):
        return replace(finding, status="reproduced")
    if all(sign * (bound - drop.value) > drop.margin for drop in drops.values()):
        return replace(finding, status="not reproduced")
    return finding


def _create_rank_drop_claim(claim_id: str, method: str, sign: int, bound: int) -> Claim:
    check = partial(_check_rank_drop, method, sign, bound)
    claimed = TextCell(f"{'>' if sign > 0 else '≤'} {bound} ranks", bound)
    return Claim(claim_id, _STATEMENTS[claim_id], check, "robustness-2a", _ML_1M, lambda _: claimed)


def _create_gain_claim(count: int, missing: str, claimed: float) -> PooledClaim:
    text = f"Multi-positive training gains up to {claimed:.0%} in NDCG@10 with {missing} missing"
    check, cell = partial(changes.check_largest_gain, count, claimed), Number(claimed, "+.1%")
    return PooledClaim(
        f"gain-{count}", text, check, "robustness-changes", _SCOPE, cell, STUDY_DATASETS
    )


_STATEMENTS = {
    "intact-accuracy": "Multi-positive training costs no noticeable NDCG@10 on intact inputs",
    "short-sequences": "Datasets of shorter sequences lose more NDCG@10 to missing events",
    "mp-stability": "Multi-positive training is more stable than Base",
    "mp-accuracy": "Multi-positive training is more accurate with 1 to 5 events missing",
    "margin-stability": "MP is more stable than MP+ML",
    "margin-accuracy": "MP+ML is more accurate than MP",
    "base-rank-drop": "Without the last event, Base SASRec's top item drops far",
    "mp-rank-drop": "Without the last event, MP SASRec's top item drops little",
    "positives-rank-drop": "With more positives the top item drops less",
    "positives-accuracy": "With more positives, accuracy on intact inputs is lower",
}
_INTACT_BOUND = TextCell(f"> {changes.MIN_INTACT_CHANGE:.0%}", changes.MIN_INTACT_CHANGE)
_CLAIMS: list[Claim | PooledClaim] = [
    _create_gain_claim(1, "one event", 0.18),
    _create_gain_claim(5, "five events", 2.3),
    Claim(
        "intact-accuracy",
        _STATEMENTS["intact-accuracy"],
        changes.check_intact_accuracy,
        "robustness-accuracy-sampled",
        STUDY_DATASETS,
        lambda _: _INTACT_BOUND,
    ),
    PooledClaim(
        "short-sequences",
        _STATEMENTS["short-sequences"],
        changes.check_sequence_length,
        "robustness-changes",
        _SCOPE,
        TextCell("> 0", 0),
        STUDY_DATASETS,
    ),
    _create_loss_claim("mp-stability", ["-mp", "-mp-ml"], "", ["rbo"], 1),
    _create_loss_claim("mp-accuracy", ["-mp", "-mp-ml"], "", ACCURACY_QUANTITIES, 1),
    _create_loss_claim("margin-stability", ["-mp"], "-mp-ml", ["rbo"], 1),
    _create_loss_claim("margin-accuracy", ["-mp-ml"], "-mp", ACCURACY_QUANTITIES, 0),
    _create_rank_drop_claim("base-rank-drop", "sasrec", 1, 25),
    _create_rank_drop_claim("mp-rank-drop", "sasrec-mp", -1, 5),
    _create_decrease_claim("positives-rank-drop", "rank_drop", 1),
    _create_decrease_claim("positives-accuracy", "ndcg", 0),
]
_DEMO_EPOCHS = 15
_GRIDS = [
    RunGrid([*METHOD_PARTS], STUDY_DATASETS, demo_epochs=_DEMO_EPOCHS),
    RunGrid(SWEPT_METHODS, _ML_1M, [*POSITIVES.values()], demo_epochs=_DEMO_EPOCHS),
]
_DEMO_GRID = RunGrid(["finetune", "ewc", "ader", "sa-caisr"], [], is_demo_only=True, demo_epochs=3)
_create_artifact = partial(Artifact, "robustness", protocol=LEAVE_LAST_TWO_PROTOCOL)
EXPERIMENT = Experiment(
    "robustness",
    "The robustness paper",
    [
        _create_artifact(
            build_accuracy_tables, _GRIDS, summarize=build_dataset_table, is_general=True
        ),
        _create_artifact(build_similarity_tables, is_general=True),
        _create_artifact(build_paper_figures, summarize=changes.build_change_table),
        Artifact(
            "robustness", build_incremental_figure, [_DEMO_GRID], is_general=True, reads_store=True
        ),
    ],
    _CLAIMS,
    LEAVE_LAST_TWO_PROTOCOL,
    [METHODS[name] for name in METHOD_PARTS],
    is_paper=True,
    tuned_keys={name: METHODS[name].search_space.keys() for name, _ in BASE_PAIRS},
)
