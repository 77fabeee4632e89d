"""Runs, records and reports of a dataset that is appended to."""

import shutil
from pathlib import Path

import pytest
from builders import INCREMENTAL_NAMES, MAX_LENGTH, make_random_events
from jobs import execute_in_process, make_small_run
from records import load_deterministic_fields

from isrbench.bench import api
from isrbench.bench.experiments.registry import build_groups
from isrbench.bench.gate.compare import Mismatch
from isrbench.bench.gate.records import CheckOptions, compare_records
from isrbench.bench.storage.merge import MergeOutcome, merge_directories
from isrbench.bench.storage.store import Store
from isrbench.datasets.errors import InputError

STORE, OTHER_STORE = Store(Path("results")), Store(Path("other"))


def import_stages():
    events = make_random_events(stages=3)
    api.import_log(events, "shop", stage="stage", max_length=MAX_LENGTH, replace=True)


def append_stages(seed=0):
    """Append two stages, whose most active user is in no imported test stage."""
    events = make_random_events(stages=5, seed=seed).query("stage >= 3")
    api.append_log(events.assign(user=events.user.where(events.index % 3 > 0, "u0")), "shop")


def make_run(name, seed=0):
    return make_small_run(name, seed, "shop")


def execute_run(run, store=STORE):
    return execute_in_process(run, store)


@pytest.mark.parametrize("name", INCREMENTAL_NAMES)
def test_a_run_trains_only_new_stages_and_equals_a_run_from_nothing(name):
    import_stages()
    execute_run(make_run(name))
    append_stages()
    assert execute_run(make_run(name)) == [2, 3]
    execute_run(make_run(name), OTHER_STORE)
    assert load_deterministic_fields(STORE.root) == load_deterministic_fields(OTHER_STORE.root)
    (record,) = STORE.read_records()
    assert (record.header.dataset.stages, list(record.stages)) == (5, [0, 1, 2, 3])
    assert record.stages[1].categories


def test_an_append_during_a_run_does_not_stop_it():
    import_stages()
    run = make_run("popularity")
    append_stages()
    assert execute_run(run) == [0, 1]


def test_a_run_that_is_not_extended_stays_in_the_same_group():
    import_stages()
    execute_run(make_run("popularity"))
    append_stages()
    execute_run(make_run("popularity", seed=1))
    (group,) = build_groups(STORE.read_records(), None)
    assert (group.label, group.dataset.stages, group.last_stage) == ("shop", 5, 3)
    assert [len(record.stages) for record in group.results[0].all_records] == [2, 4]


def test_the_gate_and_merge_match_a_record_with_its_extension():
    import_stages()
    execute_run(make_run("popularity"))
    shutil.copytree(STORE.root, OTHER_STORE.root)
    append_stages()
    execute_run(make_run("popularity"), OTHER_STORE)
    rows = compare_records(OTHER_STORE.read_records(), STORE.read_records(), CheckOptions()).rows
    assert rows
    assert all(not isinstance(row, Mismatch) and row.old == row.new for row in rows)
    (result,) = merge_directories([OTHER_STORE.root], STORE)
    assert result.outcome == MergeOutcome.EXTENDED
    assert STORE.read_records() == OTHER_STORE.read_records()


def test_stages_of_another_append_are_never_reused_or_compared():
    import_stages()
    append_stages()
    execute_run(make_run("popularity"))
    import_stages()
    append_stages(seed=1)
    with pytest.raises(InputError, match="appended events that it now lacks"):
        api.run("shop", "popularity", seeds=[1], results=STORE.root)
    execute_run(make_run("popularity", seed=1), OTHER_STORE)
    with pytest.raises(InputError, match="different appended events"):
        merge_directories([OTHER_STORE.root], STORE)
    with pytest.raises(InputError, match="different appended events"):
        build_groups([*STORE.read_records(), *OTHER_STORE.read_records()], None)


@pytest.mark.parametrize(("updates", "expected_count"), [(1, 1), (3, 2)])
def test_tuning_trials_are_reused_only_on_the_same_stages(updates, expected_count):
    for seed in (0, 1):
        import_stages()
        append_stages(seed)
        out = f"best-{seed}.toml"
        api.tune("shop", "popularity", trials=1, stages=updates, out=out, results=STORE.root)
    assert len(list(Path("results/tuning").glob("*.json"))) == expected_count
