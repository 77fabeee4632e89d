"""Importing a log, and Table 1."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from builders import make_random_events
from commands import read_csv, run_command

from isrbench.bench.analysis.published import load_published
from isrbench.bench.experiments.sa_caisr.table1 import build_table1, list_dataset_caveats
from isrbench.datasets.errors import InputError
from isrbench.datasets.importing import import_log
from isrbench.datasets.registry import fetch_dataset
from isrbench.datasets.store import get_prepared_path, read_dataset


def make_log(seed=0):
    events = make_random_events(seed=seed)
    minutes = events.pop("stage") * 1440 + events.index % 320
    return events.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"))


def test_a_file_and_its_frame_give_the_same_dataset():
    make_log().to_csv("log.csv.gz", index=False)
    from_file = import_log("log.csv.gz", "a", split="day", min_events=7, iterate=False)
    assert (
        from_file.content_hash
        == import_log(make_log(), "b", split="day", min_events=7).content_hash
    )
    assert sum(from_file.stage_events) + sum(from_file.dropped.values()) == 1280
    assert from_file.dropped["filter 2: items under 7 events"] > 0
    assert (from_file.stages, from_file.recipe["iterate"]) == (4, False)
    assert sorted(read_dataset(get_prepared_path("a")).category_names) == ["c0", "c1", "c2"]


@pytest.mark.parametrize("order", [["time"], ["user", "time"]])
def test_a_newest_first_log_is_never_scrambled(order):
    def compute_hash(events, **options):
        return import_log(events, "a", split="day", replace=True, **options).content_hash

    assert compute_hash(make_log()[::-1]) == compute_hash(
        make_log()
    )  # without ties there is no doubt
    coarse = (
        make_log().assign(time=make_log().time.dt.floor("2h")).sort_values(order, kind="stable")
    )
    with pytest.raises(InputError, match=r"times mostly fall.*--ties newest-first"):
        compute_hash(coarse[::-1])
    assert compute_hash(coarse[::-1], ties="newest-first") == compute_hash(coarse)
    resorted = coarse.sort_values("time", ascending=False, kind="stable")
    assert compute_hash(resorted, ties="oldest-first") == compute_hash(coarse)


def test_raw_ids_are_kept_beside_the_numbers():
    import_log(make_log(), "a", split="day")
    stored = pq.read_table(get_prepared_path("a")).to_pandas()
    assert (
        stored[["user_id", "item_id"]].to_numpy().tolist()
        == make_log()[["user", "item"]].to_numpy().tolist()
    )


def test_importing_over_a_name_neither_reuses_nor_destroys_results():
    for seed in (0, 1):
        make_log(seed).to_csv(f"{seed}.csv", index=False)
    assert "1,280" in run_command("data import 0.csv --name shop --split day").stdout
    run_command("run --dataset shop --method popularity")
    assert "--replace" in run_command("data import 1.csv --name shop --split day", expect=1).stderr
    run_command("data import 1.csv --name shop --split day --replace")
    assert "0 runs done, 1 to do" in run_command("run --dataset shop --method popularity").stderr
    assert read_csv(run_command("export")).groupby("content_hash").size().tolist() == [3, 3]
    assert "shop" in run_command("data list").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"name": name}, "not a path") for name in ("../x", "a/b", "/tmp/x", ".work", "", "=1")),
        ({"name": "Demo"}, "built-in"),
        ({"min_events": 99}, r"Stage 0 \(768 events, 2024-01-01 to 2024-01-03\) is left empty"),
        ({"split": "month"}, "gives 1 stage"),
        ({"max_length": 10**6}, "--max-length 1000000"),
        ({"like": "netflix"}, "--like takes one of"),
    ],
)
def test_a_bad_import_stores_nothing(options, message):
    with pytest.raises(InputError, match=message):
        import_log(make_log(), **{"name": "shop"} | options)
    assert not list(Path().rglob("*.parquet"))


def test_a_stage_of_new_items_alone_cannot_be_tested_on():
    events = make_log()
    events.loc[events.time >= "2024-01-04", "item"] += "-new"
    with pytest.raises(InputError, match=r"Stage 3 .* cannot be tested on"):
        import_log(events, "shop", split="day")


def test_a_fetched_dataset_that_is_not_the_papers_says_so(monkeypatch):
    rows = [f"{n % 3}\t2010-01-01T00:00:00Z\t0\t0\t{n % 2}\n" for n in range(600)]
    Path("loc-gowalla_totalCheckins.txt").write_text("".join(rows))
    monkeypatch.setenv("ISRBENCH_MIRROR", ".")
    stdout = run_command("data fetch gowalla").stdout
    assert "differs from the paper's Table 1" in stdout
    assert "no checksum is known" in stdout


@pytest.mark.parametrize("name", ["diginetica", "yoochoose"])
def test_table_1_matches_but_for_the_rows_counted_in_alphabetical_order(load_dataset, name):
    dataset = load_dataset(name)
    assert list_dataset_caveats(dataset) == []
    assert [note.id for note in build_table1(dataset).notes] == ["miscounted", "match"]
    for key, ids in (("new_users", dataset.users), ("new_items", dataset.items)):
        seen = set()
        for stage in sorted(range(17), key=str):
            present = set(ids[dataset.bounds[stage] : dataset.bounds[stage + 1]].tolist())
            assert len(present - seen) == load_published("sa-caisr-table1")[name, str(stage), key]
            seen |= present


def test_movielens_100k(mirror):
    info = fetch_dataset("ml-100k")
    assert (info.stage_events, info.recipe["verified"]) == ([99_287 - 2 * 943, 943, 943], True)
