"""Measurements that need each stage's model: forgetting, robustness and category shares."""

from typing import Any

import numpy as np

from ...baselines.method import Method
from ...baselines.ranking import Scorer, compute_checked_scores
from ...datasets.cases import Cases, IntArray
from ...datasets.randomness import create_rng
from ...datasets.staged import StagedDataset
from ..storage.format import CategoryShares, Retention, Robustness
from .metrics import compute_metrics
from .perturbation import MAX_REMOVED_EVENTS, evaluate_perturbations

SAMPLE_SIZE = 1000
MAX_EARLIER_STAGES = 20
TRACKED_USER_COUNT = 4
RECOMMENDATION_COUNT = 20

_tracked_users_by_hash: dict[str, list[int]] = {}


def select_probed_stages(stage_index: int) -> list[int]:
    """Return at most `MAX_EARLIER_STAGES` evenly spaced earlier stages, then `stage_index`."""
    earlier = np.linspace(0, stage_index - 1, min(stage_index, MAX_EARLIER_STAGES))
    return [*earlier.round().astype(int).tolist(), stage_index]


def measure_forgetting(
    method: Method[Any], dataset: StagedDataset, stage_index: int
) -> list[Retention]:
    """Return the accuracy of `method`, trained through `stage_index`, on each probed stage.

    The cases are a sample, fixed by the seed, of that stage's validation cases in `dataset`.
    """
    seed, item_count, retentions = method.context.seed, dataset.get_catalogue_size(stage_index), []
    for index in select_probed_stages(stage_index):
        rng = create_rng(seed, index, "forgetting")
        sample = dataset.get_stage(index, seed).validation.sample(SAMPLE_SIZE, rng)
        metrics = compute_metrics(method.rank_cases(sample, item_count))
        retentions.append(Retention(stage=index, cases=len(sample), metrics=metrics))
    return retentions


def measure_robustness(
    score: Scorer, test_cases: Cases, stage_index: int, item_count: int
) -> Robustness | None:
    """Perturb a sample of `test_cases` that depends on `stage_index` and not on the run's seed.

    Returns None if no prefix is longer than `MAX_REMOVED_EVENTS`.
    """
    eligible = test_cases[test_cases.prefixes.lengths > MAX_REMOVED_EVENTS]
    sample = eligible.sample(SAMPLE_SIZE, create_rng(0, stage_index, "robustness"))
    return evaluate_perturbations(score, sample, item_count)[0] if len(sample) else None


def measure_category_shares(
    score: Scorer, dataset: StagedDataset, test_cases: Cases, item_count: int
) -> list[CategoryShares]:
    """Return the category shares of each tracked user's top lists and targets in `test_cases`."""
    categories = dataset.item_categories
    if categories is None:
        return []

    def compute_shares(items: IntArray) -> dict[str, float]:
        codes, counts = np.unique(categories[items], return_counts=True)
        names = (dataset.category_names[code] for code in codes.tolist())
        return dict(zip(names, (counts / counts.sum()).tolist(), strict=True))

    def recommend_items(cases: Cases) -> IntArray:
        scores = compute_checked_scores(score, cases.prefixes, item_count)
        return scores.topk(min(RECOMMENDATION_COUNT, item_count)).indices.cpu().numpy()

    return [
        CategoryShares(
            user=user,
            cases=len(user_cases),
            predicted=compute_shares(recommend_items(user_cases)),
            true=compute_shares(user_cases.targets),
        )
        for user in select_tracked_users(dataset)
        if len(user_cases := test_cases[test_cases.users == user])
    ]


def select_tracked_users(dataset: StagedDataset) -> list[int]:
    """Return the users of `dataset` with the highest minimum event count over the test stages.

    The total count breaks ties. Appended stages do not count, so that an append changes no earlier
    result. This reads every event, so the result is cached.
    """
    key = dataset.info.import_hash
    if key not in _tracked_users_by_hash:
        bounds = dataset.bounds[: dataset.info.versions[0].stage_count + 1]
        imported_users = dataset.users[: bounds[-1]]
        user_count = int(imported_users.max()) + 1
        totals = np.bincount(imported_users[bounds[1] :], minlength=user_count)
        minima = totals
        for users in np.split(imported_users, bounds[1:-1])[1:]:
            minima = np.minimum(minima, np.bincount(users, minlength=user_count))
        _tracked_users_by_hash[key] = np.lexsort((-totals, -minima))[:TRACKED_USER_COUNT].tolist()
    return _tracked_users_by_hash[key]
