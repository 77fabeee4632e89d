"""Appending events to an imported dataset."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from isrbench.bench.cli.data import app
from isrbench.datasets.appending import append_log
from isrbench.datasets.errors import InputError
from isrbench.datasets.importing import import_log
from isrbench.datasets.locks import hold_lock
from isrbench.datasets.overlap import LATE_REASON, OVERLAP_REASON
from isrbench.datasets.registry import fetch_dataset
from isrbench.datasets.store import (
    METADATA_KEY,
    get_data_directory,
    get_prepared_path,
    read_info,
    read_metadata,
)

MONDAY = pd.Timestamp("2024-01-01")
DAY_SIZE, WEEK_SIZE = 48, 336


def make_log(day_count=42, seed=0):
    """48 events a day by 8 users, over a growing catalogue with categories."""
    rng, rows = np.random.default_rng(seed), np.arange(day_count * DAY_SIZE)
    items = rng.integers(20 + rows // 100)
    return pd.DataFrame(
        {
            "user": [f"u#{row % 8}" for row in rows],
            "item": items.astype(str),
            "time": MONDAY + pd.to_timedelta(30 * rows, "min"),
            "category": (items // 4).astype(str),
        }
    )


def select_days(log, start, stop=None):
    return log[int(start * DAY_SIZE) : stop and int(stop * DAY_SIZE)]


def read_stored_table():
    return pd.read_parquet(get_prepared_path("shop"))


def replace_metadata(**fields):
    path = get_prepared_path("shop")
    metadata = {
        key: value for key, value in (read_metadata(path) | fields).items() if value is not None
    }
    table = pq.read_table(path).replace_schema_metadata({METADATA_KEY: json.dumps(metadata)})
    pq.write_table(table, path)


def assert_refused(log, message, **options):
    def read_files():
        return {path: path.read_bytes() for path in get_prepared_path("shop").parent.iterdir()}

    expected = read_files()
    with pytest.raises(InputError, match=message):
        append_log(log, "shop", **options)
    assert read_files() == expected


@pytest.mark.parametrize(
    ("split", "boundaries", "min_events"),
    [("day", [3, 4, 9], 1), ("week", [21, 28, 42], 9), ("month", [91, 121], 1)],
)
def test_appending_whole_periods_equals_one_import(split, boundaries, min_events):
    log, options = make_log(boundaries[-1]), {"split": split, "min_events": min_events}
    versions = [import_log(select_days(log, 0, boundaries[0]), "shop", **options)]
    for start, stop in pairwise(boundaries):
        versions.append(append_log(select_days(log, start, stop), "shop"))
    expected, actual = import_log(log, "whole", **options), read_info(get_prepared_path("shop"))
    assert (actual.content_hash, actual.dropped) == (expected.content_hash, expected.dropped)
    assert read_stored_table().equals(pd.read_parquet(get_prepared_path("whole")))
    assert actual.import_hash == versions[0].content_hash
    assert all(actual.extends(version) for version in versions)
    assert not versions[0].extends(actual)
    assert not actual.extends(expected)


@pytest.mark.parametrize("seed", range(8))
def test_any_append_keeps_earlier_rows_and_accounts_for_every_row(seed):
    rng, log = np.random.default_rng(seed), make_log(seed=seed)
    options = [{"split": "week"}, {}, {"cut": "2024-01-08,2024-01-15"}, {"session_gap": "4h"}]
    end, start = rng.uniform(18, 27), rng.uniform(10, 27)
    first, second = (
        select_days(log, 0, end),
        select_days(log, start).sample(frac=0.9, random_state=0),
    )
    import_log(first, "shop", min_events=2, **options[seed % 4])
    before = read_stored_table()
    info = append_log(second.assign(category="other"), "shop", ties="oldest-first")
    after = read_stored_table()
    assert after[: len(before)].equals(before)
    added = after[len(before) :]
    assert added.stage.min() == before.stage.max() + 1
    assert added.time.min() > before.time.max()
    assert info.rows_read == len(first) + len(second)
    assert after.groupby("item_id")[["item", "category"]].nunique().eq(1).all(axis=None)


def test_blocks_get_one_new_stage():
    import_log(select_days(make_log(), 0, 20), "shop")
    info = append_log(select_days(make_log(), 20), "shop")
    assert info.stage_events == [576, 96, 96, 96, 96, 22 * DAY_SIZE]


@pytest.mark.parametrize("columns", [["user", "item", "time"], ["user", "item"]])
def test_given_stages_get_one_stage_for_each_value_or_one_without_the_column(columns):
    log = make_log()[columns].assign(block=np.arange(6).repeat(WEEK_SIZE))
    import_log(select_days(log, 0, 21), "shop", stage="block")
    assert append_log(select_days(log, 21, 35), "shop").stages == 5
    info = append_log(select_days(log, 35)[columns], "shop")
    assert info.content_hash == import_log(log, "whole", stage="block").content_hash


def test_overlapping_and_late_rows_are_dropped_and_counted_apart():
    log = make_log()
    import_log(select_days(log, 0, 21), "shop", split="week")
    late = log[100:105].assign(item="late")
    info = append_log(pd.concat([select_days(log, 20), late]), "shop")
    assert (info.dropped[OVERLAP_REASON], info.dropped[LATE_REASON]) == (DAY_SIZE, 5)
    assert info.content_hash == import_log(log, "whole", split="week").content_hash
    assert_refused(log, "nothing to append")


def test_a_filtered_last_row_does_not_return_with_an_overlap():
    log = make_log()
    log.loc[[3 * WEEK_SIZE - 1, 3 * WEEK_SIZE], "user"] = "visitor"
    import_log(log, "shop", split="week", until="2024-01-21")
    info = append_log(log, "shop")
    assert info.content_hash == import_log(log, "whole", split="week").content_hash


@pytest.mark.parametrize(
    ("boundaries", "expected_days"),
    [
        ([24, 42], [7, 7, 7, 3, 11, 7]),  # the remainder joins the next period
        ([24, 31, 38], [7, 7, 7, 3, 7, 7]),  # an export on every Wednesday adds one stage
        ([21.25, 28], [7, 7, 7.25, 6.75]),  # a period that had no stage gets one
        ([21, 28.25], [7, 7, 7, 7.25]),  # a very small period joins its neighbour
    ],
)
def test_an_incomplete_period_keeps_its_stage(boundaries, expected_days):
    log = make_log()
    import_log(select_days(log, 0, boundaries[0]), "shop", split="week")
    for stop in boundaries[1:]:
        info = append_log(select_days(log, 0, stop), "shop")
    assert info.stage_events == [days * DAY_SIZE for days in expected_days]


@pytest.mark.parametrize(
    ("select_rows", "message"),
    [
        (lambda log: select_days(log, 24, 28), "events from 2024-01-29 on"),
        (lambda log: select_days(log, 28, 28.5), "only 24 new events"),
        (lambda log: select_days(log, 28).assign(item=lambda f: "x" + f.item), "cannot be tested"),
        (lambda log: select_days(log, 28).assign(user=lambda f: f.index), "Stage 4 .* left empty"),
        (lambda log: select_days(log, 28).drop(columns="time"), "no time column"),
        (lambda log: select_days(log, 28).assign(item=None), "--skip-missing"),
        (lambda log: "missing.csv", "cannot be read"),
    ],
)
def test_a_failed_append_changes_nothing(select_rows, message):
    import_log(select_days(make_log(), 0, 24), "shop", split="week")
    assert_refused(select_rows(make_log()), message)


def test_a_tiny_new_test_stage_is_refused():
    import_log(select_days(make_log(), 0, 40), "shop")
    assert_refused(select_days(make_log(), 40, 40.25), "Stage 5 .* only . test case")


def test_a_failed_write_changes_nothing(monkeypatch):
    def write_partially(table, path, **options):
        path.write_bytes(b"PAR1")
        raise InputError("disk full")

    import_log(select_days(make_log(), 0, 21), "shop")
    monkeypatch.setattr(pq, "write_table", write_partially)
    assert_refused(make_log(), "disk full")


def test_a_concurrent_append_is_refused():
    import_log(select_days(make_log(), 0, 21), "shop")
    with hold_lock(get_data_directory() / "locks" / "shop.lock"):
        assert_refused(make_log(), "Another process")


@pytest.mark.parametrize("split", ["leave-last-two", "ader-weeks", "ader-days"])
def test_other_splits_are_refused(split):
    log = make_log().assign(user=lambda frame: frame.index // 6)
    import_log(select_days(log, 0, 28), "shop", split=split)
    assert_refused(log, f"split {split}")


@pytest.mark.parametrize(
    ("name", "message"), [("demo", "built in"), ("other", "no imported"), ("../x", "no imported")]
)
def test_only_an_imported_dataset_can_be_appended_to(name, message):
    fetch_dataset("demo")
    with pytest.raises(InputError, match=message):
        append_log(make_log(), name)


def test_without_times_a_repeated_stage_is_refused():
    log = make_log()
    import_log(select_days(log, 0, 21), "shop", file_order=True, min_events=3)
    assert_refused(log, "every event of stage 0")
    assert_refused(select_days(log, 21), "no times", until="2024-02-01")
    assert append_log(select_days(log, 21), "shop").stages == 6
    assert "time" not in read_stored_table()
    assert_refused(select_days(log, 21), "every event of stage 5")


def test_session_numbers_continue():
    log = make_log()
    log = log[log.time.dt.hour < 12]
    import_log(log, "shop", split="week", session_gap="5h", until="2024-01-21")
    assert append_log(log, "shop").dropped[OVERLAP_REASON] == len(log) // 2
    import_log(log, "whole", split="week", session_gap="5h")
    assert read_stored_table().equals(pd.read_parquet(get_prepared_path("whole")))


@pytest.mark.parametrize("has_categories", [True, False])
def test_the_import_determines_whether_there_are_categories(has_categories):
    logs = [make_log(), make_log().drop(columns="category")][:: 1 if has_categories else -1]
    import_log(select_days(logs[0], 0, 21), "shop")
    append_log(select_days(logs[1], 21), "shop")
    categories = read_metadata(get_prepared_path("shop"))["categories"]
    assert categories[-1:] == (["(none)"] if has_categories else [])


def test_the_command_reads_with_the_options_of_the_import():
    log = make_log().assign(event=np.resize(["vué", "vué", "buy"], 6 * WEEK_SIZE))
    log["time"] = log.time.dt.strftime("%d/%m/%Y %H:%M")
    select_days(log, 0, 21).to_csv("1.csv", header=False, index=False, encoding="latin-1")
    select_days(log, 21, 28).to_csv("2.csv", header=False, index=False, encoding="latin-1")
    select_days(log, 28).to_csv("3.csv", header=False, index=False)
    options = {"split": "week", "where": "event=vué", "time_format": "%d/%m/%Y %H:%M"}
    import_log("1.csv", "shop", columns=list(log), encoding="latin-1", **options)
    for arguments in ("2.csv", "3.csv --encoding utf-8 --until 2024-02-04"):
        result = CliRunner().invoke(app, f"append shop {arguments}", catch_exceptions=False)
        assert result.exit_code == 0
    expected = import_log(select_days(log, 0, 35), "whole", **options)
    assert read_info(get_prepared_path("shop")).content_hash == expected.content_hash


def test_the_keys_of_the_stored_options_are_stable():
    import_log(make_log(), "shop", where="item!=0")
    layout = read_metadata(get_prepared_path("shop"))["source"]["layout"]
    assert layout["row_filters"] == [{"column": "item", "values": ["0"], "is_negated": True}]
    assert layout.keys() >= {
        *("names_by_role", "column_names", "default_column_names", "item_pattern", "member"),
        *("encoding", "time_format", "file_order", "ties", "duplicates", "has_rating"),
        *("whole_seconds", "skip_missing"),
    }


def test_a_dataset_of_release_0_3_takes_its_options_again():
    log = make_log().rename(columns={"user": "who"})
    original = import_log(select_days(log, 0, 21), "shop", split="week", user="who")
    metadata = read_metadata(get_prepared_path("shop"))
    assert (metadata["format"], "earlier_versions" in metadata["info"]) == (1, False)
    replace_metadata(source=None)
    assert_refused(log, "no user column")
    info = append_log(log, "shop", user="who")
    assert info.import_hash == original.content_hash
    assert info.content_hash == import_log(log, "whole", split="week", user="who").content_hash
    assert read_metadata(get_prepared_path("shop"))["format"] == 2


def test_importing_the_same_content_keeps_the_import_hash():
    original = import_log(select_days(make_log(), 0, 21), "shop", split="week")
    append_log(make_log(), "shop")
    assert import_log(make_log(), "shop", split="week").extends(original)
    assert read_info(get_prepared_path("shop")).extends(original)
