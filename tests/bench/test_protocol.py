"""What a stage records, and that nothing leaks back from later stages."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from builders import INCREMENTAL_NAMES, make_method, make_random_events, store_events

from isrbench.baselines.method import Method, Settings
from isrbench.baselines.registry import METHODS
from isrbench.bench.evaluation import probes
from isrbench.bench.evaluation.perturbation import evaluate_perturbations
from isrbench.bench.evaluation.schedule import UpdateSchedule
from isrbench.bench.evaluation.stage_evaluation import evaluate_stage, run_stage
from isrbench.bench.evaluation.stage_loop import train_stage, train_stages
from isrbench.bench.run_spec import RunSpec
from isrbench.datasets.cases import Cases, Prefixes
from isrbench.datasets.prepare import prepare_dataset

FEW_STEPS = {"blocks": 1, "batch_size": 128}


def run_stages(name, events, last_stage, **settings):
    settings = METHODS[name].select_supported_settings(settings)
    dataset, method = store_events(events), make_method(name, **settings)
    records = [run_stage(method, dataset, stage) for stage in range(last_stage + 1)]
    return method, records


@pytest.mark.parametrize("name", INCREMENTAL_NAMES)
def test_scrambling_the_test_stage_leaves_the_model_unchanged(name):
    events = make_random_events()
    scrambled = pd.concat(
        [events.query("stage < 2"), make_random_events(seed=1).query("stage >= 2")]
    )
    first, first_records = run_stages(name, events, 1, **FEW_STEPS)
    second, second_records = run_stages(name, scrambled, 1, **FEW_STEPS)
    torch.testing.assert_close(first.state(), second.state(), rtol=0, atol=0)
    assert first_records[1].metrics != second_records[1].metrics


@pytest.mark.parametrize("name", INCREMENTAL_NAMES)
def test_appending_a_stage_leaves_earlier_results_unchanged(name):
    kept = {"metrics", "buckets", "forgetting", "robustness"}
    shorter, longer = (
        run_stages(name, make_random_events(stages), 1, **FEW_STEPS)[1] for stages in (3, 4)
    )
    assert [r.model_dump(include=kept) for r in shorter] == [
        r.model_dump(include=kept) for r in longer
    ]


def test_a_stage_records_everything():
    _, (*_, record) = run_stages("finetune", make_random_events(), 2)
    assert (record.training.epochs, len(record.training.validation_curve)) == (2, 2)
    assert sum(record.buckets["cases"]) == record.test_cases
    assert sum(record.buckets["ndcg@20"]) / record.test_cases == pytest.approx(
        record.metrics["ndcg@20"], abs=1e-6
    )
    assert [(each.stage, each.cases) for each in record.forgetting] == [(0, 28), (1, 28), (2, 28)]
    assert record.forgetting[2].metrics["recall@20"] == max(record.training.validation_curve)
    assert [removal.events for removal in record.robustness.removals] == [0, 1, 2, 3, 4, 5]
    assert 0 < record.training.train_seconds < record.cost.seconds
    parameters = 8 * (40 + 8 + 2) + 2 * (6 * 8 * 9 + 4 * 8)
    assert record.cost.state_mb * 2**20 == 3 * 8 * parameters + 4  # with Adam, in float64


@pytest.mark.parametrize(
    ("window", "interval", "kept_indices"),
    [(1, 1, []), (2, 1, [2]), (8, 1, [0, 1, 2]), (2, 2, []), (3, 2, [2])],
)
def test_state_size_counts_the_stages_that_the_next_update_needs(window, interval, kept_indices):
    dataset = store_events(make_random_events())
    method = make_method("window", window=window, max_epochs=1)
    record = evaluate_stage(
        train_stage(method, dataset, 2, UpdateSchedule(interval)), dataset
    ).record
    event_count = sum(len(dataset.get_stage(i, 0).train.prefixes.events) for i in kept_indices)
    model_bytes = sum(tensor.nbytes for tensor in method.state().values())
    assert record.cost.state_mb * 2**20 == model_bytes + 8 * event_count


def test_a_catalogue_smaller_than_the_cutoff_gives_no_phantom_hits():
    sequence = ["1", "2", "1", "1", "2", "1", "1", "0"]
    rows = [(f"{s}{u}", item, s) for s in range(3) for u in range(9) for item in sequence]
    _, (record,) = run_stages(
        "popularity", pd.DataFrame(rows, columns=["user", "item", "stage"]), 0
    )
    assert record.metrics["mrr@20"] == pytest.approx((4 * 1 + 2 / 2 + 1 / 3) / 7)
    assert record.robustness.removals[1].similarity["jaccard"] == 1


def score_successors(prefixes):
    """Ranks last + 1 first, then last + 2, and so on round a catalogue of 30."""
    last = torch.as_tensor(prefixes.events[prefixes.ends - 1])
    return -((torch.arange(30) - last[:, None] - 1) % 30).float()


def test_robustness_on_a_worked_example():
    prefixes = Prefixes.from_lists([[10, 11, 12, 13, 14, 15], [1, 2, 3, 4, 5]])
    cases = Cases(prefixes, np.array([16, 6]), np.arange(2))
    result = probes.measure_robustness(score_successors, cases, stage_index=0, item_count=30)
    assert result.cases == 1  # the other prefix is too short
    assert [r.metrics["mrr@10"] for r in result.removals] == [1 / n for n in range(1, 7)]
    assert [r.similarity["jaccard"] for r in result.removals] == [
        (10 - n) / (10 + n) for n in range(6)
    ]
    assert [r.top_item_mean_fall for r in result.removals] == [0, 1, 0, 0, 0, 0]
    assert [r.top_item_kept for r in result.removals] == [1, 0, 1, 1, 1, 1]


def test_category_shares_follow_the_users_active_in_every_stage(monkeypatch):
    monkeypatch.setattr(probes, "TRACKED_USER_COUNT", 1)
    rows = [("early", str(item), "low" if item < 6 else "high", 0) for item in range(30)]
    rows += [("burst", "1", "low", 1)] * 9
    rows += [("steady", item, "", stage) for stage in (1, 2) for item in ("0", "1", "9")]
    dataset = store_events(pd.DataFrame(rows, columns=["user", "item", "category", "stage"]))
    (shares,) = probes.measure_category_shares(
        score_successors, dataset, dataset.get_test_cases(0), 30
    )
    assert (shares.user, shares.true) == (2, {"low": 0.5, "high": 0.5})
    assert shares.predicted == {"low": 9 / 40, "high": 31 / 40}


def test_leave_last_two_on_a_worked_example():
    rows = [(u, i, 0) for u, items in [("a", "pqrst"), ("b", "qrp"), ("c", "pq")] for i in items]
    frame = pd.DataFrame(rows, columns=["user", "item", "stage"])
    recipe = {"split": "leave-last-two"}
    dataset = prepare_dataset(
        frame, "small", origin="imported", max_length=2, recipe=recipe, dropped={}
    ).dataset
    stage, test = dataset.split_leave_last_two()
    assert [
        [(prefix.tolist(), target) for prefix, target in zip(c.prefixes, c.targets, strict=True)]
        for c in (stage.train, stage.validation, test)
    ] == [[([0, 1], 2)], [([0, 1, 2], 3), ([1], 2)], [([0, 1, 2, 3], 4), ([1, 2], 0)]]


@pytest.mark.parametrize("name", ["gru4rec-mp", "sasrec-mp-ml", "tisasrec-mp"])
def test_the_study_never_trains_on_a_test_target(name):
    dataset = store_events(make_random_events())
    last_events = len(dataset.users) - 1 - np.unique(dataset.users[::-1], return_index=True)[1]
    scrambled = dataset.items.copy()
    scrambled[last_events] = np.roll(scrambled[last_events], 1)
    first, second = make_method(name), make_method(name)
    record = run_stage(first, dataset, 0)
    other = run_stage(second, replace(dataset, items=scrambled), 0)
    assert torch.equal(first.model.weights, second.model.weights)
    assert record.metrics != other.metrics
    assert record.robustness.removals[0].metrics == record.metrics
    assert record.sampled.removals[0].metrics["ndcg@10"] > record.metrics["ndcg@10"]


def test_sampled_ranks_and_the_rule_that_keeps_one_event():
    cases = Cases(Prefixes.from_lists([[10, 11, 12], [20]]), np.array([13, 25]), np.arange(2))
    candidates = np.array([[13, 12, 11, -1], [25, 21, 26, 22]])
    _, sampled = evaluate_perturbations(score_successors, cases, 30, candidates)
    ranks = [(1, 3), (2, 3), *[(3, 3)] * 4]
    assert [r.metrics["mrr@10"] for r in sampled.removals] == [
        (1 / a + 1 / b) / 2 for a, b in ranks
    ]
    assert [r.shortened_less for r in sampled.removals] == [0, 1, 1, 2, 2, 2]
    assert [r.top_item_mean_fall for r in sampled.removals] == [0, 1, 0, 0, None, None]


def test_forgetting_probes_every_stage_through_20_and_then_a_fixed_number():
    for index in range(21):
        assert probes.select_probed_stages(index) == list(range(index + 1))
    for index in range(21, 400):
        stages = probes.select_probed_stages(index)
        assert stages == sorted(set(stages))
        assert (len(stages), stages[0], stages[-2:]) == (21, 0, [index - 1, index])
    dataset, method = store_events(make_random_events(stages=41)), make_method("popularity")
    probed = [retention.stage for retention in run_stage(method, dataset, 39).forgetting]
    assert probed == [*range(0, 39, 2), 39]


def test_the_stage_loop_calls_the_hooks_in_order_and_a_base_state_replaces_the_update():
    calls = []

    class Logging(Method):
        def update(self, stage):
            calls.append(f"update {stage.index}")

        def consolidate(self, stage):
            calls.append(f"consolidate {stage.index}")

        def restore(self, state):
            calls.append("restore")

        def score(self, prefixes):
            raise AssertionError

    def list_calls(indices, **options):
        calls.clear()
        list(
            train_stages(RunSpec(dataset.info, Logging, Settings(), 0), dataset, indices, **options)
        )
        return ", ".join(calls)

    dataset = store_events(make_random_events())
    assert list_calls([0, 1], load_state=dict) == "restore, consolidate 0, update 1, consolidate 1"
    assert list_calls([2], load_state=dict) == "restore, update 2, consolidate 2"
    assert list_calls(
        [0, 1], on_updated=lambda *_: calls.append("callback"), consolidate_last=False
    ) == ("update 0, callback, consolidate 0, update 1, callback")
