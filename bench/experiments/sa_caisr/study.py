"""The paper's claims, and the paper as an experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ....baselines.registry import PAPER_METHODS, TABLE2_METHODS
from ....datasets.columns import CATEGORY
from ....datasets.declarations import PAPER_DATASETS
from ...analysis import measures
from ...analysis.measures import ACCURACY, ACCURACY_AT_20, RAM, RECALL, TIME, Measure
from ...analysis.published import get_published_row
from ...analysis.results import ComparisonGroup, MethodResults
from ...analysis.variants import Changes
from ...analysis.verdicts import Finding, check_relative_change, check_superiority
from ...rendering.table import Cell, Number, TextCell
from ..experiment import Artifact, Claim, Experiment, PooledClaim, RunGrid, create_superiority_check
from .accuracy import build_ablation_table, build_published_ader_table, build_table2
from .cost import build_overall_table3, build_table3, find_reproduction_pairs
from .design import BASELINES, COMPONENTS, FISHER_UPDATES, PROPOSED, TOP_KS
from .figures import FIGURE4_METHODS, build_figure3, build_figure4
from .table1 import build_recorded_table1

_ANY_GAIN = 1e-9  # On other data the paper claims a direction but no size.
_COSTS = {"memory": RAM, "time": TIME}


def _get_claimed_change(measure: Measure, dataset: str) -> float:
    """The relative change of a cost from ADER's, or of a metric from the best baseline's."""
    if dataset not in PAPER_DATASETS:
        return -_ANY_GAIN if measure.resource else _ANY_GAIN
    if not measure.resource:
        return get_published_row("table2", dataset, "imp", [measure])[0] / 100
    new, old = (get_published_row("table3", dataset, m, [measure])[0] for m in (PROPOSED, "ader"))
    return new / old - 1


def _create_claimed_cell(measure: Measure, dataset: str) -> Cell:
    size = _get_claimed_change(measure, dataset)
    direction = TextCell("> 0" if size > 0 else "< 0", 0)
    return Number(size, "+.1%") if dataset in PAPER_DATASETS else direction


def _check_change(measure: Measure, group: ComparisonGroup) -> Finding | None:
    methods = [PROPOSED, *(["ader"] if measure.resource else BASELINES)]
    if len(results := group.find_methods(methods)) < len(methods):
        return None
    pair = results[0], max(results[1:], key=measure.compute_mean)
    claimed = _get_claimed_change(measure, group.dataset.name)
    finding = check_relative_change([pair], measure, claimed)
    others = [(each, measure) for each in results if each not in pair]
    return replace(finding, evidence=[*finding.evidence, *others])


def _check_best(group: ComparisonGroup) -> Finding | None:
    keys = [(PROPOSED, method) for method in BASELINES if method in group.by_method]
    finding = check_superiority(group.by_method, keys, ACCURACY) if keys else None
    # One baseline can refute the claim, but it takes all of them to confirm it.
    is_refuted = finding and finding.status == "not reproduced"
    return finding if is_refuted or len(keys) == len(BASELINES) else None


def _find_sweep(
    variants: Mapping[str, Changes], group: ComparisonGroup
) -> dict[str, MethodResults]:
    return {each.label: each for each in group.select_sweep(PROPOSED, variants).finished}


def _check_moderate_k(group: ComparisonGroup) -> Finding | None:
    if len(results := _find_sweep(TOP_KS, group)) < len(TOP_KS):
        return None
    smallest, *moderate, largest = results
    # Validation chooses, as the best of three test results would favour the claim.
    chosen = max(moderate, key=lambda label: measures.VALIDATION.compute_mean(results[label]))
    return check_superiority(results, [(chosen, smallest), (chosen, largest)], [RECALL])


def _create_abstract_claim(name: str, measure: Measure) -> PooledClaim:
    """The paper's tables give the abstract's percentages as ratios of sums against ADER."""
    (percent,) = get_published_row("abstract", "all", "ader", [measure])

    def check_claim(groups: Sequence[ComparisonGroup]) -> Finding | None:
        pairs = find_reproduction_pairs(groups, "ader")
        return check_relative_change(pairs, measure, percent / 100) if pairs else None

    claim_id, text = f"abstract-{name.lower()}", f"SA-CAISR's {name} against ADER's"
    claimed = Number(percent / 100, "+.1%")
    return PooledClaim(claim_id, text, check_claim, "table3-all", "all four datasets", claimed)


def _create_size_claim(claim_id: str, text: str, measure: Measure) -> Claim:
    check, claimed = partial(_check_change, measure), partial(_create_claimed_cell, measure)
    evidence = "table3" if measure.resource else "table2"
    return Claim(claim_id, text, check, evidence, get_claimed=claimed)


def _create_ablation(name: str, subject: str, variants: Mapping[str, Changes]) -> Artifact:
    grid = RunGrid([PROPOSED], variants=[*variants.values()])
    return Artifact(name, partial(build_ablation_table, name, subject, variants), [grid])


_BOTH = "Fisher + InfoNCE"
_ABLATIONS = {
    "fisher": ("Fisher screening helps", COMPONENTS, [(_BOTH, "InfoNCE"), ("Fisher", "neither")]),
    "infonce": ("InfoNCE helps", COMPONENTS, [(_BOTH, "Fisher"), ("InfoNCE", "neither")]),
    "batch": ("Updating Fisher at each batch helps", FISHER_UPDATES, [("Batch", "neither")]),
    "smoothing": ("Smoothing Fisher helps", FISHER_UPDATES, [("Batch + Smooth", "Batch")]),
}
_check_epochs = create_superiority_check([("finetune", PROPOSED)], [measures.BEST_EPOCH])
_CLAIMS: list[Claim | PooledClaim] = [
    *(_create_abstract_claim(measure.title, measure) for measure in ACCURACY_AT_20),
    *(_create_abstract_claim(name, measure) for name, measure in _COSTS.items()),
    Claim("best", "SA-CAISR is best on every metric", _check_best, "table2"),
    _create_size_claim("gain", "SA-CAISR has more Recall@20 than the best baseline", RECALL),
    *(_create_size_claim(n, f"SA-CAISR takes less {n} than ADER", m) for n, m in _COSTS.items()),
    Claim(
        "epochs", "SA-CAISR reaches its best in fewer epochs than Finetune", _check_epochs, "table3"
    ),
    *(
        Claim(
            key,
            text,
            create_superiority_check(keys, ACCURACY_AT_20, partial(_find_sweep, sweep)),
            "table4" if sweep is COMPONENTS else "table5",
        )
        for key, (text, sweep, keys) in _ABLATIONS.items()
    ),
    Claim(
        "moderate-k", "A moderate number of hard negatives is best", _check_moderate_k, "figure3"
    ),
]
_ALL = [RunGrid([method.name for method in TABLE2_METHODS], accepts_plugins=True)]
_FIGURE4_GRID = RunGrid(FIGURE4_METHODS, ["amazon-sports"], accepts_plugins=True)
EXPERIMENT = Experiment(
    "sa-caisr",
    "The SA-CAISR paper",
    [
        Artifact("table2", build_table2, _ALL, is_headline=True),
        Artifact(
            "table3",
            build_table3,
            _ALL,
            is_headline=True,
            is_general=True,
            summarize=build_overall_table3,
        ),
        _create_ablation("table4", "Table 4: SA-CAISR's components", COMPONENTS),
        _create_ablation("table5", "Table 5: how Fisher is updated", FISHER_UPDATES),
        Artifact(None, build_published_ader_table),
        Artifact("figure3", build_figure3, [RunGrid([PROPOSED], variants=[*TOP_KS.values()])]),
        Artifact("figure4", build_figure4, [_FIGURE4_GRID], required_column=CATEGORY),
        Artifact(None, build_recorded_table1),
    ],
    _CLAIMS,
    expected_methods=PAPER_METHODS,
    is_paper=True,
)
