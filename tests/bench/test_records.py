"""Released records open whole, and results directories merge without loss."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from commands import run_command
from records import make_synthetic_record, replace_header

from isrbench.bench.storage.format import (
    FORMAT_VERSION,
    Record,
    Tuning,
    read_record,
    write_record,
)
from isrbench.bench.storage.merge import MergeOutcome, merge_directories
from isrbench.bench.storage.store import Store
from isrbench.datasets.errors import InputError

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
VERSION_1_PATH = RELEASED_DIRECTORY / "record-version-1.jsonl"
VERSION_2_PATH = RELEASED_DIRECTORY / "record-version-2.jsonl"


def make_store(name, *records):
    store = Store(Path(name))
    for record in records:
        write_record(store.get_record_path(record.header), record)
    return store


def get_recalls(record):
    return [stage.metrics["recall@20"] for stage in record.stages.values()]


def read_recalls(store):
    return {record.header.method: get_recalls(record) for record in store.read_records()}


def read_replaced_recalls(store):
    return [get_recalls(read_record(path)) for path in store.root.glob("replaced/*")]


def merge_stores(source, target, **options):
    return [result.outcome for result in merge_directories([source.root], target, **options)]


@pytest.mark.parametrize("path", [VERSION_1_PATH, VERSION_2_PATH])
def test_a_released_record_opens_whole_and_is_rewritten_whole(path):
    header, *stages = map(json.loads, path.read_text().splitlines())
    record = read_record(path)
    dumped = [part.model_dump(mode="json", exclude_unset=True) for part in record.stages.values()]
    assert dumped == stages
    expected_header = header | {"format": FORMAT_VERSION}
    assert expected_header.items() <= record.header.model_dump(mode="json").items()
    assert not record.stages[0].environment.shared_gpu
    assert make_store("results", record).read_records() == [record]


@pytest.mark.parametrize(("method", "carries_state"), [("retrain", False), ("ewc", True)])
def test_version_1_infers_whether_a_method_carries_state(method, carries_state):
    path = Path("record.jsonl")
    path.write_text(VERSION_1_PATH.read_text().replace('"retrain"', f'"{method}"'))
    assert read_record(path).header.carries_state == carries_state


def test_extending_a_released_record_upgrades_its_format():
    record = read_record(VERSION_2_PATH)
    store = make_store("results", record)
    path = shutil.copy(VERSION_2_PATH, store.get_record_path(record.header))
    store.add_stage(record.header, record.stages[1].model_copy(update={"stage": 2}))
    assert json.loads(path.read_text().splitlines()[0])["format"] == FORMAT_VERSION
    assert list(read_record(path).stages) == [0, 1, 2]


@pytest.mark.parametrize(
    "content", ["", "[]", '{"format": 99}', VERSION_2_PATH.read_text()[:-50]], ids=range(4)
)
def test_an_unreadable_record_is_named(content):
    Path("record.jsonl").write_text(content)
    with pytest.raises(InputError, match=r"record\.jsonl"):
        read_record(Path("record.jsonl"))


@pytest.mark.parametrize("separator", [b"\n\n", b"\r\n", b"\n \n"])
def test_hidden_files_and_blank_lines_are_ignored(separator):
    record = make_synthetic_record("ewc", [0.1, 0.2, 0.3])
    store = make_store("results", replace(record, stages={i: record.stages[i] for i in (0, 1)}))
    path = store.get_record_path(record.header)
    path.write_bytes(path.read_bytes().replace(b"\n", separator))
    path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16\x07")
    shutil.copytree(path.parent, store.root / ".Trash")
    store.add_stage(record.header, record.stages[2])
    assert store.read_records() == [record]


def test_merging_unites_independent_stages_and_never_mixes_two_chains():
    retrain = make_synthetic_record("retrain", [0.1, 0.1, 0.2])
    longer_chain = make_synthetic_record("ewc", [0.2] * 3)
    target = make_store(
        "target",
        make_synthetic_record("retrain", [0.1] * 2),
        make_synthetic_record("ewc", [0.1] * 2),
        make_synthetic_record("ader", [0.1] * 2),
    )
    source = make_store(
        "source",
        replace(retrain, stages={index: retrain.stages[index] for index in (1, 2)}),
        longer_chain,
        make_synthetic_record("ader", [0.1] * 2, minutes=99),
        make_synthetic_record("finetune", [0.2]),
    )
    checkpoint_path = source.get_checkpoint_path(longer_chain.header, longer_chain.stages[2])
    checkpoint_path.parent.mkdir(parents=True)
    checkpoint_path.write_bytes(b"weights")
    source_recalls = read_recalls(source)

    assert merge_stores(source, target) == [
        MergeOutcome.UNCHANGED,
        MergeOutcome.REPLACED,
        MergeOutcome.ADDED,
        MergeOutcome.EXTENDED,
    ]
    assert read_recalls(target) == {
        "ader": [0.1, 0.1],
        "ewc": [0.2, 0.2, 0.2],
        "finetune": [0.2],
        "retrain": [0.1, 0.1, 0.2],
    }
    assert (target.root / checkpoint_path.relative_to(source.root)).read_bytes() == b"weights"
    assert read_replaced_recalls(target) == [[0.1, 0.1]]
    assert read_recalls(source) == source_recalls
    assert merge_stores(source, target) == [MergeOutcome.UNCHANGED] * 4


@pytest.mark.parametrize(
    ("method", "incoming", "without_replace", "with_replace"),
    [
        ("ewc", [0.1, 0.2], [0.1, 0.1], [0.1, 0.2]),
        ("ewc", [0.2], [0.1, 0.1], [0.2]),
        ("retrain", [0.2], [0.1, 0.1], [0.2, 0.1]),
        ("retrain", [0.1, 0.2, 0.3], [0.1, 0.1, 0.3], [0.1, 0.2, 0.3]),
    ],
)
def test_different_results_conflict_until_replaced(method, incoming, without_replace, with_replace):
    target = make_store("target", make_synthetic_record(method, [0.1, 0.1]))
    source = make_store("source", make_synthetic_record(method, incoming))
    assert merge_stores(source, target) == [MergeOutcome.CONFLICT]
    assert (read_recalls(target), read_replaced_recalls(target)) == ({method: without_replace}, [])
    assert merge_stores(source, target, replace=True) == [MergeOutcome.REPLACED]
    assert read_recalls(target) == {method: with_replace}
    assert read_replaced_recalls(target) == [without_replace]
    assert merge_stores(source, target, replace=True) == [MergeOutcome.UNCHANGED]


def test_the_merge_command_fails_on_a_conflict_and_merges_the_rest():
    conflicting = make_synthetic_record("ewc", [0.2])
    target = make_store("target", make_synthetic_record("ewc", [0.1]))
    source = make_store("source", conflicting, make_synthetic_record("finetune", [0.3]))
    stderr = run_command("merge source --results target", expect=1).stderr
    assert str(source.get_record_path(conflicting.header)) in stderr
    assert read_recalls(target) == {"ewc": [0.1], "finetune": [0.3]}
    run_command("merge source --results target --replace")
    assert read_recalls(target) == {"ewc": [0.2], "finetune": [0.3]}


def test_merging_discards_the_restart_of_a_replaced_chain():
    record, incoming = (make_synthetic_record("ewc", [0.1] * count) for count in (2, 3))
    target = make_store("target", record)
    target.add_stage(record.header, record.stages[0])
    assert target.read_latest_attempt(record.header) == Record(record.header, {0: record.stages[0]})
    merge_stores(make_store("source", incoming), target)
    assert target.read_latest_attempt(record.header) == incoming


def test_merging_keeps_the_tuning_of_either_side():
    tuning = Tuning(dataset="small", trials=3, updates=1, seed=0, values={})
    record = make_synthetic_record("ewc", [0.1])
    target = make_store("target", record)
    merge_stores(make_store("source", replace_header(record, tuned=tuning)), target)
    assert target.read_records()[0].header.tuned == tuning


def test_a_record_cannot_be_merged_outside_the_directory():
    record = replace_header(make_synthetic_record("ewc", [0.1]), method="../../x")
    write_record(Path("source/a/b.jsonl"), record)
    with pytest.raises(InputError, match="a path for a name"):
        merge_directories([Path("source")], Store(Path("target")))


def test_the_export_format_follows_the_file_extension():
    make_store("results", make_synthetic_record("ewc", [0.1, 0.2]))
    run_command("export --results results --out rows.parquet")
    assert pd.read_parquet("rows.parquet")["recall@20"].tolist() == [0.1, 0.2]


def test_a_copied_record_does_not_count_as_another_seed():
    store = make_store("results", make_synthetic_record("ewc", [0.1]))
    (path,) = store.root.glob("*/*")
    shutil.copy(path, path.with_stem("copy"))
    with pytest.raises(InputError, match="the same run"):
        store.read_records()
