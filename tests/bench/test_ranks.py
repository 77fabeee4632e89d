"""Rank files, and what `evaluate` and the record compute from them."""

import io
import math
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from statistics import fmean

import pandas as pd
import pytest
from builders import make_random_events, store_events
from jobs import execute_in_process, make_small_run
from records import make_synthetic_record
from typer.testing import CliRunner

from isrbench.bench import api
from isrbench.bench.cli.main import app
from isrbench.bench.evaluation.stage_loop import train_stages
from isrbench.bench.storage import store as store_module
from isrbench.bench.storage.format import RANK_FIELDS, Record, StageRecord, Tuning, write_record
from isrbench.bench.storage.merge import MergeOutcome, merge_directories
from isrbench.bench.storage.ranks import CASE_KEY
from isrbench.bench.storage.retention import compute_continual_accuracy
from isrbench.bench.storage.store import Store
from isrbench.datasets.errors import InputError

STORE, OTHER_STORE = Store(Path("results")), Store(Path("other"))
RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"


@pytest.fixture(autouse=True)
def dataset():
    return store_events(make_random_events(stages=5))


def record_run(name="cooccurrence", store=STORE, updates=None, **options):
    execute_in_process(run := make_small_run(name, **options), store, updates)
    return run


def list_rank_files(store):
    return sorted(path.relative_to(store.root) for path in store.root.glob("*/ranks/*/*"))


def remove_ranks(run, store):
    """Rewrite the record of `run` with only the fields of format 2."""
    stages = {
        index: StageRecord(**stage.model_dump(exclude=set(RANK_FIELDS)))
        for index, stage in store.read_record(run.header).stages.items()
    }
    write_record(store.get_record_path(run.header), Record(run.header, stages))
    shutil.rmtree(store.root / "small/ranks")


def describe_cases(run, dataset):
    """The test cases of every update, ranked and sliced one by one in plain Python."""
    rows, items = [], dataset.items.tolist()
    for trained in train_stages(run, dataset, range(4)):
        index, cases = trained.index, dataset.get_test_cases(trained.index)
        counts = Counter(items[: dataset.bounds[index + 1]])
        all_scores = trained.method.score(cases.prefixes).tolist()
        for prefix, target, user, scores in zip(
            cases.prefixes, cases.targets, cases.users, all_scores, strict=True
        ):
            ahead = {item for item in counts if scores[item] >= scores[target]}
            quantile = sum(count >= counts[target] for count in counts.values()) / len(counts)
            first_event = items.index(target)
            age = sum(first_event < bound for bound in dataset.bounds[1 : index + 1])
            lengths = {1: "1", 2: "2", 3: "3-4", 4: "3-4"}
            rows.append(
                {
                    "stage": index,
                    "user": user,
                    "prefix_length": len(prefix),
                    "rank": len(ahead),
                    "unseen_rank": math.inf if target in prefix else len(ahead - {*prefix}),
                    "top": {i for i in counts if sum(s >= scores[i] for s in scores) <= 20},
                    None: "all",
                    "repeat": "repeat" if target in prefix else "new",
                    "popularity": ("head", "middle", "tail")[(quantile > 0.2) + (quantile > 0.5)],
                    "item-age": str(age) if age < 2 else "2-3",
                    "prefix-length": lengths.get(len(prefix), "5-9"),
                }
            )
    return pd.DataFrame(rows)


def compute_expected_metrics(ranks, cutoffs, weights=None):
    gains = {"recall": lambda r: 1, "mrr": lambda r: 1 / r, "ndcg": lambda r: 1 / math.log2(r + 1)}
    return {
        f"{name}@{cutoff}": fmean([gain(r) if r <= cutoff else 0 for r in ranks], weights)
        for name, gain in gains.items()
        for cutoff in cutoffs
    }


@pytest.mark.parametrize("by", [None, "repeat", "popularity", "item-age", "prefix-length"])
def test_evaluate_and_the_record_equal_a_plain_computation(by, dataset):
    run = record_run()
    cases, cutoffs = describe_cases(run, dataset).query("stage > 0"), [1, 7, 2**40]
    for column in ("rank", "unseen_rank"):
        rows = api.evaluate("results", cutoffs=cutoffs, by=by, exclude_seen=column != "rank")
        assert sorted(rows["slice"]) == sorted(set(cases[by]))
        for row in rows.to_dict("records"):
            selected = cases[cases[by] == row["slice"]]
            weights = 1 / selected.stage.map(cases.stage.value_counts())
            expected = compute_expected_metrics(selected[column], cutoffs, weights.tolist())
            assert {key: row[key] for key in expected} == pytest.approx(expected)
            assert (row["test_cases"], row["updates"]) == (len(selected), 3)
    stage = STORE.read_record(run.header).stages[2]
    for label, ranks in cases.query("stage == 2").groupby(cases[by])["rank"]:
        summary = stage.slices[by][label] if by else stage
        assert summary.metrics == pytest.approx(compute_expected_metrics(ranks, [10, 20]))


def test_the_files_and_the_summaries_equal_a_plain_computation(dataset):
    run = record_run()
    cases, columns = describe_cases(run, dataset), [*CASE_KEY, "rank", "unseen_rank"]
    stored = pd.read_parquet(STORE.root / list_rank_files(STORE)[0].parent)
    assert not stored.duplicated(list(CASE_KEY)).any()
    assert stored[columns].fillna(math.inf).to_numpy().tolist() == cases[columns].values.tolist()
    events = make_random_events(stages=5)
    for index, stage in STORE.read_record(run.header).stages.items():
        selected, known = cases[cases.stage == index], set(events.item[events.stage <= index])
        assert stage.coverage == len(set().union(*selected.top)) / len(known)
        next_items = events.item[events.stage == index + 1]
        assert 0 < stage.cold_start_share == pytest.approx(1 - next_items.isin(known).mean())
        expected = compute_expected_metrics(selected.unseen_rank, [10, 20])
        assert stage.unseen_metrics == pytest.approx(expected)


def test_every_kind_of_run_has_ranks_for_the_same_cases_and_the_tables_means():
    runs = [record_run(name) for name in ("popularity", "finetune", "retrain")]
    record_run("gru4rec")
    shutil.rmtree(STORE.root / ".work")
    keys = [
        [STORE.read_ranks(run.header, stage)[name].tolist() for name in (*CASE_KEY, "target")]
        for run in runs
        for stage in STORE.read_record(run.header).stages.values()
    ]
    assert keys[:4] == keys[4:8] == keys[8:]
    stages = api.load("results").query("stage > 0 or method == 'gru4rec'")
    actual = api.evaluate("results").set_index("method")["ndcg@20"]
    assert actual.to_dict() == pytest.approx(stages.groupby("method")["ndcg@20"].mean().to_dict())
    (minutes,) = api.evaluate("results", datasets="small", methods="retrain").minutes
    assert 60 * minutes == pytest.approx(stages.query("method == 'retrain'").seconds.sum())


def test_evaluate_scores_only_requested_stages_that_tuning_has_not_seen():
    run = record_run()
    recalls = api.load("results")["recall@20"]
    assert api.evaluate("results", stages=2)["recall@20"][0] == pytest.approx(recalls[1:3].mean())
    tuning = Tuning(dataset="small", trials=1, updates=2, seed=0, values={})
    STORE.register_run(run.header.model_copy(update={"tuned": tuning}))
    assert api.evaluate("results")["recall@20"][0] == pytest.approx(recalls[2:].mean())


def test_evaluate_names_runs_without_intact_ranks_and_changes_no_file(capsys):
    (STORE.root / "old").mkdir(parents=True)
    for version in (1, 2):
        shutil.copy(RELEASED_DIRECTORY / f"record-version-{version}.jsonl", STORE.root / "old")
    old_names = [record.header.method for record in STORE.read_records()]
    with pytest.raises(InputError, match=old_names[0]):
        api.evaluate("results")
    runs = [record_run("popularity", seed=seed) for seed in range(4)]
    missing, damaged, swapped, intact = (
        STORE.get_ranks_path(run.header, STORE.read_record(run.header).stages[2]) for run in runs
    )
    missing.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-20])
    shutil.copy(intact, swapped)
    before = {path: path.read_bytes() for path in STORE.root.glob("*/*.jsonl")}
    rows, stderr = api.evaluate("results"), capsys.readouterr().err
    assert rows.seed.tolist() == [3]
    assert len(rows.attrs["skipped"]) == 5
    assert all(str(name) in stderr for name in (*old_names, missing, damaged, swapped))
    assert before == {path: path.read_bytes() for path in STORE.root.glob("*/*.jsonl")}


def test_the_command_writes_the_apis_numbers():
    record_run(decay=0.5)
    command = "evaluate --results results --cutoffs 5,50 --by repeat --exclude-seen"
    expected = api.evaluate("results", cutoffs=[5, 50], by="repeat", exclude_seen=True)
    output = CliRunner().invoke(app, f"{command} --format csv").stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output), dtype={"cell": str}), expected)
    assert list(expected)[:6] == ["dataset", "method", "seed", "slice", "test_cases", "recall@5"]
    table = CliRunner().invoke(app, command).stdout
    assert "cooccurrence decay=0.5" in table
    assert f"{expected['mrr@5'][0]:.4f}" in table


@pytest.mark.parametrize("value", ["0", "-1", "x", "1.5", ","])
def test_invalid_options_are_refused(value):
    record_run("popularity", updates=1)
    result = CliRunner().invoke(app, ["evaluate", "--results", "results", "--cutoffs", value])
    assert isinstance(result.exception, InputError)
    for options in ({"cutoffs": [value]}, {"cutoffs": []}, {"by": value}, {"methods": value}):
        with pytest.raises(InputError, match=next(iter(options)).removesuffix("s")):
            api.evaluate("results", **options)


@pytest.mark.parametrize("function_name", ["write_file", "try_append_stage"])
def test_a_failed_write_leaves_no_recorded_stage_without_ranks(function_name, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError

    run = record_run(updates=1)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(store_module, function_name, raise_disk_full)
        record_run()
    assert api.evaluate("results").updates.tolist() == [1]
    assert execute_in_process(run, STORE) == [2, 3]
    record_run(store=OTHER_STORE)
    assert list_rank_files(STORE) == list_rank_files(OTHER_STORE)


def test_a_restart_keeps_the_recorded_ranks_until_it_replaces_the_record():
    run = record_run(updates=1)
    stages, before = STORE.read_record(run.header).stages, api.evaluate("results")
    restarted = [s.model_copy(update={"ranks_digest": "0" * 16}) for s in stages.values()]
    STORE.add_stage(run.header, restarted[0], b"other")
    pd.testing.assert_frame_equal(api.evaluate("results"), before)
    STORE.add_stage(run.header, restarted[1], b"other")
    assert [(STORE.root / path).read_bytes() for path in list_rank_files(STORE)] == [b"other"] * 2


@pytest.mark.parametrize("name", ["popularity", "scratch"])
def test_merge_brings_ranks_to_new_and_to_old_records(name):
    run = record_run(name, OTHER_STORE)
    expected = api.evaluate("other")
    for damage_target, outcome in [
        (lambda: None, MergeOutcome.ADDED),
        (lambda: None, MergeOutcome.UNCHANGED),
        (lambda: (STORE.root / list_rank_files(STORE)[1]).write_text(""), MergeOutcome.RANKS_ADDED),
        (lambda: remove_ranks(run, STORE), MergeOutcome.RANKS_ADDED),
    ]:
        damage_target()
        assert [each.outcome for each in merge_directories([OTHER_STORE.root], STORE)] == [outcome]
        pd.testing.assert_frame_equal(api.evaluate("results"), expected)
    assert STORE.read_records() == OTHER_STORE.read_records()


def test_a_conflict_keeps_the_ranks_of_each_record(monkeypatch):
    run = record_run("popularity")
    with monkeypatch.context() as patch:
        patch.setattr(run.method, "score", lambda self, p: -self.counts.expand(len(p), -1))
        record_run("popularity", OTHER_STORE)
    original_files = list_rank_files(STORE)
    merge_directories([OTHER_STORE.root], STORE)
    assert list_rank_files(STORE) == original_files != list_rank_files(OTHER_STORE)
    merge_directories([OTHER_STORE.root], STORE, replace=True)
    assert list_rank_files(STORE) == list_rank_files(OTHER_STORE)
    archived = sorted(path.name for path in STORE.root.glob("replaced/*/*.parquet"))
    assert archived == [path.name for path in original_files]


def test_git_ignores_rank_files_in_any_repository():
    run = record_run("popularity", updates=0)
    subprocess.run(["git", "init", "--quiet"], check=True)
    command = ["git", "ls-files", "--others", "--exclude-standard", "results/small"]
    untracked = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert list_rank_files(STORE)
    assert untracked == [str(STORE.get_record_path(run.header))]


def test_a_run_prints_the_cold_start_share_of_its_updates(capsys):
    record_run("popularity")
    rows = api.run("small", "popularity", results="results")
    assert f"small: {rows.cold_start_share[1:].mean():.1%} of" in capsys.readouterr().err


def test_retained_and_learning_accuracy_on_a_worked_example():
    record = make_synthetic_record("finetune", [0.1] * 3)
    for index, recalls in enumerate([[0.3], [0.45, 0.6], [0.1, 0.3, 0.9]]):
        stage = record.stages[index]
        probes = [
            probe.model_copy(update={"metrics": {"recall@20": recalls[probe.stage]}})
            for probe in stage.forgetting
        ]
        record.stages[index] = stage.model_copy(update={"forgetting": probes})
    accuracies = compute_continual_accuracy(record)
    assert accuracies[0] == pytest.approx((math.nan, 0.3, math.nan), nan_ok=True)
    assert accuracies[2] == pytest.approx((0.2, 0.6, 0.3))
    del record.stages[1]
    expected = (0.2, math.nan, math.nan)
    assert compute_continual_accuracy(record)[2] == pytest.approx(expected, nan_ok=True)
