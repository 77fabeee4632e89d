"""Questions of isrbench's: what makes Finetune forget, and does SA-CAISR lead at β₂ = 0.999?"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..analysis.comparison import build_sample
from ..analysis.measures import BACKWARD_TRANSFER, RECALL
from ..analysis.results import ComparisonGroup, MethodResults
from ..analysis.statistics import (
    SIGNIFICANCE_LEVEL,
    Estimate,
    Sample,
    adjust_p_values,
    estimate_contrast,
)
from ..analysis.variants import Changes
from ..analysis.verdicts import Finding, KeyPair, check_lower_bound
from ..evaluation.metrics import FloatArray
from ..rendering.figure import Figure
from ..rendering.table import Number, Table
from .blocks import NOT_RUN, Caption, Rows, build_stage_chart, create_mean_cell
from .experiment import Artifact, Claim, Experiment, RunGrid, create_superiority_check
from .notes import Notes, describe_evidence

_DATASETS = ["diginetica"]
_B999, _DEFAULT, _EQUAL = "Finetune-b999", "SA-CAISR, β₂ = 0.98", "SA-CAISR, β₂ = 0.999"
_ADER, _RETRAIN = "ADER, β₂ = 0.999", "Retrain, β₂ = 0.999"
# The 2 × 2 design: neither change, the higher dropout, the higher β₂, and both.
_CORNERS: dict[str, tuple[str, Changes]] = {
    "Finetune": ("finetune", {}),
    "Finetune, dropout 0.3": ("finetune", {"dropout": 0.3}),
    "Finetune-b999, dropout 0.082": ("finetune-b999", {"dropout": 0.082}),
    _B999: ("finetune-b999", {}),
}
_RUNS = _CORNERS | {
    _DEFAULT: ("sa-caisr", {}),
    _EQUAL: ("sa-caisr", {"beta2": 0.999}),
    _ADER: ("ader", {"beta2": 0.999}),
    _RETRAIN: ("retrain", {"beta2": 0.999}),
}
# The weights of the corners. The two main effects add up to the effect of both.
_BETA2, _DROPOUT, _INTERACTION = "β₂ from 0.98 to 0.999", "Dropout from 0.082 to 0.3", "Interaction"
_EFFECTS = {
    _BETA2: np.array([-1, -1, 1, 1]) / 2,
    _DROPOUT: np.array([-1, 1, -1, 1]) / 2,
    _INTERACTION: np.array([1.0, -1, -1, 1]),
    "Both": np.array([-1.0, 0, 0, 1]),
}


def _find_runs(group: ComparisonGroup) -> dict[str, MethodResults]:
    """By label, the finished variant of each of `_RUNS` that is nearest to the defaults."""
    return {
        label: replace(each, label=label, swept_keys=changes.keys())
        for label, (method, changes) in _RUNS.items()
        for each in sorted(group.finished, key=lambda each: -len(each.header.changes))
        for keys in [("beta2", "dropout") if label in _CORNERS else ("beta2",)]
        if each.header.method == method
        and all(each.header.changes.get(k) == changes.get(k) for k in keys)
    }


def _find_corners(group: ComparisonGroup) -> list[MethodResults]:
    """The four corners, or none unless all have run with equal other settings."""
    corners = [each for label, each in _find_runs(group).items() if label in _CORNERS]
    is_balanced = all(each.unswept_changes == corners[0].unswept_changes for each in corners)
    return corners if len(corners) == len(_CORNERS) and is_balanced else []


def estimate_effect(weights: FloatArray, samples: Sequence[Sample]) -> Estimate:
    """The contrast with these `weights` of the corners' `samples`.

    The two corners of a β₂ share each seed's base model, so their seed noise may be correlated. If
    their weights have one sign, twice their variances bounds that of their sum.
    """
    terms = []
    for index, (weight, sample) in enumerate(zip(weights, samples, strict=True)):
        scale, variance = 1 + (weight * weights[index ^ 1] > 0), sample.seed_variance
        terms.append(
            (weight, replace(sample, seed_variance=replace(variance, value=scale * variance.value)))
        )
    return estimate_contrast(*terms)


def build_beta2_tables(group: ComparisonGroup) -> list[Table]:
    """Each run's accuracy and forgetting, or its command; and the effects of β₂ and dropout."""
    runs, rows = _find_runs(group), list[list[str | Number]]()
    is_study_data = group.dataset.name in _DATASETS and _B999 in runs
    if not (is_study_data or any(_RUNS[label][1] for label in runs)):
        return []
    commands = []
    for label, (method, changes) in _RUNS.items():
        if each := runs.get(label):
            cells = [
                create_mean_cell(m.compute_by_seed(each), m.style)
                for m in (RECALL, BACKWARD_TRANSFER)
            ]
            rows.append([label, *cells, Number(len(each.records), ".0f")])
        else:
            rows.append([label, NOT_RUN, NOT_RUN])
            options = "".join(f" --set {key}={value}" for key, value in changes.items())
            dataset = shlex.quote(group.dataset.name)
            commands.append(f"isrbench run --dataset {dataset} --method {method}{options}")
    notes: Notes = {
        "beta2": "β₂ is Adam's. Unless a label says otherwise, Finetune has β₂ = 0.98 and dropout "
        "0.082, Finetune-b999 has β₂ = 0.999, and all but Finetune have dropout 0.3. Backward "
        "transfer (BWT) is negative if a method forgets.",
        "add-runs": ("For the missing rows, run with the same --results", commands),
    }
    caption = Caption(
        "beta2-runs", "Accuracy and forgetting by beta2", group, [*runs.values()], notes
    )
    return [
        *caption.create_table(["Run", RECALL.title, BACKWARD_TRANSFER.title, "Seeds"], rows),
        *_build_effect_table(group),
    ]


def _build_effect_table(group: ComparisonGroup) -> list[Table]:
    corners, measures = _find_corners(group), (BACKWARD_TRANSFER, RECALL)
    rows: Rows = [[name] if corners else [name, *[NOT_RUN] * 3] for name in _EFFECTS]
    for measure in measures if corners else ():
        samples = [build_sample(each, measure) for each in corners]
        effects = [estimate_effect(weights, samples) for weights in _EFFECTS.values()]
        for row, e, p_value in zip(
            rows, effects, adjust_p_values([e.p_value for e in effects]).tolist(), strict=True
        ):
            row.append(
                Number(
                    e.value, f"+{measure.style}", e.margin, 0, p_value < SIGNIFICANCE_LEVEL, p_value
                )
            )
            if measure is BACKWARD_TRANSFER:
                row.append(_create_share_cell(_EFFECTS[str(row[0])], e.value, samples))
    notes: Notes = {
        "effects": "A main effect is the mean change over the other setting's two values. The "
        "interaction is how much larger one effect is at the other setting's higher value. Share "
        "is the effect on BWT as a fraction of Finetune's forgetting. ± is half the 95% confidence "
        "interval, and † marks p < 0.05 after Holm's correction over the column."
    }
    notes |= describe_evidence((each, measure) for each in corners for measure in measures)
    caption = Caption(
        "beta2-effects", "Effects of beta2 and dropout on Finetune", group, corners, notes
    )
    return caption.create_table(
        ["Change", "ΔBWT", "Share", "ΔRecall@20"], rows, spread_name="margin"
    )


def _create_share_cell(weights: FloatArray, effect: float, samples: Sequence[Sample]) -> Number:
    """`effect` over the first corner's forgetting, with an interval by the delta method."""
    if (forgetting := -float(samples[0].values.mean())) <= 0:
        return Number(math.nan)
    share = effect / forgetting
    gradient = (weights + share * np.array([1, 0, 0, 0])) / forgetting
    return Number(share, "+.0%", estimate_effect(gradient, samples).margin)


def build_beta2_figure(group: ComparisonGroup) -> list[Figure]:
    """Recall@20 by stage under both values of β₂."""
    runs = _find_runs(group)
    if _B999 not in runs or not runs.keys() & {_DEFAULT, _EQUAL}:
        return []
    notes: Notes = {"not-run": ("Not run", [label for label in _RUNS if label not in runs])}
    # A method's first variant gets the solid line.
    results = sorted(runs.values(), key=lambda each: len(each.header.changes))
    caption = Caption("beta2", "Recall@20 under both values of beta2", group, results, notes)
    return caption.create_figure([build_stage_chart(caption.results, RECALL)])


def _check_effect(name: str, sign: int, group: ComparisonGroup) -> Finding | None:
    if not (corners := _find_corners(group)):
        return None
    samples = [build_sample(each, BACKWARD_TRANSFER) for each in corners]
    effects = {
        f"BWT {'gained' if sign > 0 else 'lost'}, {name}": estimate_effect(
            sign * _EFFECTS[name], samples
        )
    }
    evidence = [(each, BACKWARD_TRANSFER) for each in corners]
    return Finding(*check_lower_bound(effects, 0), BACKWARD_TRANSFER.style, evidence)


def _create_effect_claim(claim_id: str, subject: str, name: str) -> Claim:
    """The claim that the effect `name` reduces forgetting, or else its converse."""
    claim, converse = (
        Claim(
            claim_id,
            f"{subject} makes Finetune forget {amount}",
            partial(_check_effect, name, sign),
            "beta2-effects",
            _DATASETS,
        )
        for sign, amount in ((1, "less"), (-1, "more"))
    )
    return replace(claim, converse=converse)


def _create_recall_claim(claim_id: str, template: str, pair: KeyPair, names: KeyPair) -> Claim:
    """The claim that `pair[0]` beats `pair[1]`, or else its converse. `names` fill `template`."""
    claim, converse = (
        Claim(
            claim_id,
            template.format(*subjects),
            create_superiority_check([keys], [RECALL], _find_runs),
            "beta2-runs",
            _DATASETS,
        )
        for keys, subjects in ((pair, names), (pair[::-1], names[::-1]))
    )
    return replace(claim, converse=converse)


_MORE_RECALL = "{} has more Recall@20 than {}"
_AT_B999 = f"With β₂ = 0.999 for both, {_MORE_RECALL}"
_CLAIMS = [
    _create_effect_claim("beta2-forgetting", "β₂ = 0.999", _BETA2),
    _create_effect_claim("dropout-forgetting", "Dropout of 0.3", _DROPOUT),
    _create_recall_claim("equal-beta2", _AT_B999, (_EQUAL, _B999), ("SA-CAISR", "Finetune")),
    _create_recall_claim(
        "default-beta2", _MORE_RECALL, (_DEFAULT, _B999), ("SA-CAISR at its defaults", _B999)
    ),
    _create_recall_claim("ader-beta2", _AT_B999, (_EQUAL, _ADER), ("SA-CAISR", "ADER")),
    _create_recall_claim("retrain-beta2", _AT_B999, (_EQUAL, _RETRAIN), ("SA-CAISR", "Retrain")),
]
_GRIDS = [RunGrid([method], _DATASETS, [changes]) for method, changes in _RUNS.values()]
_ARTIFACTS = [Artifact("beta2", build_beta2_tables, _GRIDS), Artifact("beta2", build_beta2_figure)]
EXPERIMENT = Experiment("own", "Our study of beta2", _ARTIFACTS, _CLAIMS)
