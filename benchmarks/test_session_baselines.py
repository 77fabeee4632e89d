"""SR, V-SKNN and STAN on one core, beside plain per-session loops and Co-occurrence."""

from functools import partial

import numpy as np
import pytest
from test_recommender import measure_cpu_seconds, use_one_thread  # noqa: F401
from textbook_sessions import TEXTBOOK_TYPES
from workloads import STAGES, load_real_dataset

from isrbench.baselines import Method
from isrbench.baselines.non_neural.sessions import Sessions
from isrbench.baselines.registry import METHODS
from isrbench.bench.evaluation.stage_loop import create_method
from isrbench.bench.run_spec import RunSpec

CASE_COUNTS = {"diginetica": 2048, "yoochoose": 256}


def train_method(name, dataset, history):
    method = create_method(RunSpec.from_overrides(dataset.info, METHODS[name]))
    method.update(history)
    return method


class PerSession(Method):
    """A plugin's form of `textbook`: it fills a row of scores for each prefix."""

    def __init__(self, textbook, item_count):
        self.textbook, self.item_count = textbook, item_count

    def update(self, stage):
        raise NotImplementedError

    def score(self, prefixes):
        scores = np.zeros((len(prefixes), self.item_count), np.float32)
        for row, prefix in zip(scores, prefixes, strict=True):
            item_scores = self.textbook.score_prefix(prefix.tolist())
            row[list(item_scores)] = list(item_scores.values())
        return scores


@pytest.mark.parametrize("name", TEXTBOOK_TYPES)
@pytest.mark.parametrize("dataset_name", CASE_COUNTS)
def test_session_baseline(dataset_name, name, report):
    dataset, index = load_real_dataset(dataset_name), STAGES[dataset_name]
    history = dataset.get_history(index, seed=0)
    cases = dataset.get_test_cases(index).sample(
        CASE_COUNTS[dataset_name], np.random.default_rng(0)
    )
    method, counts = (train_method(each, dataset, history) for each in (name, "cooccurrence"))
    sessions = Sessions.create_empty().add_stage(history, getattr(method.settings, "stage_days", 1))
    sequences = [sequence.tolist() for sequence in sessions.sequences]
    textbook = TEXTBOOK_TYPES[name](method.settings, sequences, sessions.days.tolist())
    plain = PerSession(textbook, history.items)
    if name != "sr":  # SR does not count the validation targets inside `sessions`
        np.testing.assert_allclose(
            method.score(cases.prefixes[:32]), plain.score(cases.prefixes[:32]), 1e-5, 1e-30
        )

    rankers = method, plain, counts
    functions = [partial(each.rank_test_cases, cases, history.items) for each in rankers]
    seconds, plain_seconds, count_seconds = measure_cpu_seconds(functions, rounds=3)
    report(
        f"Ranking {dataset_name}, {name}",
        f"{len(cases) / seconds:,.0f} cases/s; {plain_seconds / seconds:.1f} × the plain rate, "
        f"{count_seconds / seconds:.1f} × Co-occurrence's",
    )
