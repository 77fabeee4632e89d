"""SR, V-SKNN and STAN, against plain loops and against session-rec's recorded predictions."""

import tracemalloc
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
import torch
from builders import make_method, make_random_events, store_events, train_stages
from textbook_sessions import TEXTBOOK_TYPES, TextbookVSKNN

from isrbench.baselines import Method
from isrbench.baselines.non_neural import neighbour_search
from isrbench.baselines.non_neural.sequential_rules import SequentialRules
from isrbench.baselines.non_neural.sessions import Sessions
from isrbench.baselines.non_neural.sparse_rows import find_row_maxima
from isrbench.baselines.registry import METHODS
from isrbench.datasets.cases import Cases, Prefixes
from isrbench.datasets.staged import Stage

NAMES = list(TEXTBOOK_TYPES)
MICROSECONDS_PER_DAY = 86_400 * 10**6
VARIANTS = [
    *((name, {}) for name in NAMES),
    *((name, METHODS[name].dataset_settings["yoochoose"]) for name in NAMES),
    ("sr", {"max_distance": 1}),
    ("vsknn", {"neighbours": 4, "sample_size": 11}),
    ("vsknn", {"neighbours": 20, "sample_size": 3, "distance_exponent": 0.5}),
    ("stan", {"neighbours": 4, "sample_size": 11}),
    ("stan", {"neighbours": 4, "sample_size": 11, "prefix_scale": 1e-5, "age_scale": 0.5}),
]


def make_sessions(count, item_count, seed):
    """Skewed popularity, so that items repeat, and some are in no session."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 12, count)
    return [(item_count * rng.random(length) ** 4).astype(int).tolist() for length in lengths]


def make_cases(sessions, days=None):
    sequences = Prefixes.from_lists(sessions)
    if days is not None:
        times = np.repeat(days, sequences.lengths) * MICROSECONDS_PER_DAY
        sequences = replace(sequences, times=times)
    return Cases.from_every_prefix(sequences, np.arange(len(sessions)))


def make_stage(index, item_count, sessions, days=None):
    cases = make_cases(sessions, days)
    return Stage(index, item_count, cases, cases[:0])


def list_sequences(sessions):
    return [sequence.tolist() for sequence in sessions.sequences]


@pytest.mark.parametrize(("name", "changes"), VARIANTS)
def test_scores_equal_plain_loops(name, changes, monkeypatch):
    monkeypatch.setattr(neighbour_search, "_MATCHES_PER_BATCH", 500)
    sessions = make_sessions(40, 60, seed=0) + make_sessions(50, 150, seed=1)
    days = np.random.default_rng(2).integers(30, size=90)  # with ties, and stages that overlap
    method = train_stages(
        make_method(name, **changes),
        make_stage(0, 60, sessions[:40], days[:40]),
        make_stage(1, 150, sessions[40:], days[40:]),
    )
    order = np.argsort(days, kind="stable")
    textbook = TEXTBOOK_TYPES[name](method.settings, [sessions[i] for i in order], days[order])
    prefixes = make_cases([*make_sessions(25, 150, seed=3), *([i, 0] for i in range(150))]).prefixes
    expected = np.zeros((len(prefixes), 150))
    for row, prefix in zip(expected, prefixes, strict=True):
        scores = textbook.score_prefix(prefix.tolist())
        row[list(scores)] = list(scores.values())
    np.testing.assert_allclose(method.score(prefixes), expected, rtol=1e-6, atol=1e-37)
    unmatched = np.flatnonzero(~expected.any(1))
    assert len(unmatched)
    assert not method.score(prefixes[unmatched[-1:]]).any()


@pytest.mark.parametrize("item_count", [20, 21, 400])
@pytest.mark.parametrize(("name", "changes"), VARIANTS[:6])
def test_sparse_ranking_equals_dense_ranking(name, changes, item_count):
    stage = make_stage(0, item_count, make_sessions(120, item_count, seed=0))
    method = train_stages(make_method(name, **changes), stage)
    cases = make_cases(make_sessions(60, item_count, seed=1))
    expected = Method.rank_test_cases(method, cases, item_count)
    np.testing.assert_equal(astuple(method.rank_test_cases(cases, item_count)), astuple(expected))
    np.testing.assert_equal(method.rank_cases(cases, item_count), expected.ranks)


def test_ranking_uses_the_score_method_of_a_subclass():
    class Reversed(SequentialRules):
        def score(self, prefixes):
            return -super().score(prefixes)

    stage = make_stage(0, 3, [[0, 1]])
    method = train_stages(make_method(Reversed), stage)
    assert method.rank_cases(stage.train, 3).tolist() == [3]
    assert method.rank_test_cases(stage.train, 3).ranks.tolist() == [3]


@pytest.mark.parametrize("count", [1, 3, 50])
def test_row_maxima_equal_a_stable_sort(count):
    rng = np.random.default_rng(count)
    rows = [rng.integers(4, size=size) / 3 for size in [0, *rng.integers(9, size=40), 0]]
    expected = [np.argsort(-row, kind="stable").argsort() < count for row in rows]
    actual = find_row_maxima(np.concatenate(rows), np.array([len(row) for row in rows]), count)
    np.testing.assert_array_equal(actual, np.concatenate(expected))


def test_a_session_ends_at_its_last_training_target():
    cases = make_cases([[1, 2, 3, 4], [5, 6, 7], [8, 9]], days=[3, 1, 2])
    is_held_out = np.isin(cases.targets, [2, 7, 9])
    stage = Stage(0, 10, cases[~is_held_out], cases[is_held_out])
    sessions = Sessions.create_empty().add_stage(stage, 7)
    assert (list_sequences(sessions), sessions.days.tolist()) == ([[1, 2, 3, 4], [5, 6]], [3, 1])


def test_sessions_without_timestamps_are_spread_over_their_stages():
    sessions = Sessions.create_empty().add_stage(make_stage(0, 2, [[0, 1]] * 2), 7)
    sessions = sessions.add_stage(make_stage(2, 2, [[0, 1]] * 4), 7)  # stages 1 and 2 as one
    assert sessions.days.tolist() == [3.5, 7, 10.5, 14, 17.5, 21]


@pytest.mark.parametrize("name", NAMES)
def test_stages_as_one_update_give_the_same_scores(name):
    dataset = store_events(make_random_events())  # users return in the next stage
    separate = train_stages(make_method(name), *(dataset.get_stage(i, 0) for i in range(3)))
    joined = train_stages(make_method(name), dataset.get_history(2, 0))
    prefixes = dataset.get_test_cases(2).prefixes
    torch.testing.assert_close(joined.score(prefixes), separate.score(prefixes))


@pytest.mark.parametrize("name", NAMES)
def test_on_random_sessions_validation_stays_at_chance(name):
    rng = np.random.default_rng(0)
    earlier = make_stage(0, 2000, rng.integers(2000, size=(100, 4)).tolist())
    cases = make_cases(rng.integers(2000, size=(1500, 4)).tolist())
    is_held_out = rng.random(len(cases)) < 0.2
    stage = Stage(1, 2000, cases[~is_held_out], cases[is_held_out])
    method = train_stages(make_method(name), earlier, stage)
    assert method.validate(stage) < 0.02  # chance is 0.01
    assert (Method.validate(method, stage) > 0.02) == method.knows_validation


@pytest.mark.parametrize("name", ["vsknn", "stan"])
def test_validation_keeps_the_earlier_sessions_of_a_fold(name):
    earlier, later = make_stage(0, 50, [[1, 2]]), make_stage(1, 50, [[3, 4]])
    stage = replace(later, validation=make_cases([[1, 2]]))
    assert train_stages(make_method(name), earlier, stage).validate(stage) == 1


def test_stan_ranks_by_sessions_that_are_years_older_than_the_newest():
    stage = make_stage(0, 6, [[0, 1], [0, 2], [4, 5]], days=[0, 1, 20_000])
    scores = train_stages(make_method("stan"), stage).score(Prefixes.from_lists([[0]]))[0]
    assert scores[2] > scores[1] > scores[3]


@pytest.mark.parametrize("name", ["vsknn", "stan"])
def test_memory_is_bounded_when_every_session_matches(name):
    rng = np.random.default_rng(0)
    stage = make_stage(0, 10, rng.integers(10, size=(4000, 10)).tolist())
    method = train_stages(make_method(name), stage)
    tracemalloc.start()
    method.score(Prefixes.from_lists([list(range(10))] * 200))  # 5 million matches
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 16e6


@pytest.mark.parametrize(("name", "expected_count"), [("sr", 387), ("vsknn", 280)])
def test_scores_equal_those_that_session_rec_recorded(mirror, name, expected_count):
    if not (directory := mirror / "session-rec").is_dir():
        pytest.skip("needs session-rec's recorded predictions in ISRBENCH_MIRROR")
    train, test = (
        pd.read_csv(directory / f"yoochoose-clicks-100k_{part}.txt.gz", sep="\t")
        for part in ("train_full", "test")
    )
    item_ids = pd.Index(train.ItemId.unique())
    sessions, test_sessions = (
        log.assign(item=item_ids.get_indexer(log.ItemId)).groupby("SessionId").item.agg(list)
        for log in (train, test)
    )
    method = train_stages(make_method(name), make_stage(0, len(item_ids), sessions.tolist()))
    recorded = pd.read_csv(directory / f"recoms_rsc15_100k_{name}.csv.gz", sep=";")
    prefixes = [test_sessions[row.SessionId][: row.Position + 1] for row in recorded.itertuples()]
    if name == "vsknn":  # with more candidates, the recorded scores depend on the order of a set
        textbook = TextbookVSKNN(method.settings, sessions.tolist(), None)
        recorded = recorded[[len(textbook.find_candidates(prefix)) <= 500 for prefix in prefixes]]
    assert len(recorded) == expected_count
    all_scores = method.score(Prefixes.from_lists(prefixes)).numpy()
    for row in recorded.itertuples():
        scores = all_scores[row.Index] / (all_scores[row.Index].max() or 1)
        items = item_ids.get_indexer(list(map(int, row.Recommendations.split(",")[:20])))
        expected = list(map(float, row.Scores.split(",")[:20]))
        np.testing.assert_allclose(scores[items], expected, atol=1e-4)
        np.testing.assert_allclose(np.sort(scores)[::-1][:20], expected, atol=1e-4)
