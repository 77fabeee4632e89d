"""Duplicates, ties, row filters, windows, stages and sessions, through the Python API."""

from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isrbench.datasets.drop_counts import DropCounter
from isrbench.datasets.errors import InputError
from isrbench.datasets.importing import import_log
from isrbench.datasets.preprocessing.ordering import order_events
from isrbench.datasets.preprocessing.sessions import split_sessions
from isrbench.datasets.readers.events import read_events
from isrbench.datasets.readers.layout import Layout
from isrbench.datasets.registry import fetch_dataset
from isrbench.datasets.store import get_prepared_path, read_info

START = pd.Timestamp("2024-01-01")
EVENT_LISTS = st.lists(
    st.tuples(st.sampled_from("uvw"), st.sampled_from("abc"), st.integers(1, 9)), min_size=1
)
SEEDED = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def make_log(start=START):
    """Six days of 144 events, ten minutes apart, by 6 users on 30 items."""
    rng = np.random.default_rng(0)
    times = pd.date_range(start, periods=864, freq="10min")
    return pd.DataFrame(
        {"user": np.arange(864) % 6, "item": rng.integers(30, size=864), "time": times}
    )


def import_frame(frame, **options):
    return import_log(frame, "shop", replace=True, **options)


def order_rows(rows, duplicates):
    layout, drops = Layout(duplicates=duplicates), DropCounter()
    log = read_events(pd.DataFrame(rows, columns=["user", "item", "time"]), layout, drops)
    return log, order_events(log, layout, drops)


@SEEDED
@given(EVENT_LISTS)
def test_duplicates_ties_and_repeats_equal_plain_loops(rows):
    log, statistics = order_rows(rows, "drop")
    expected = sorted(dict.fromkeys(rows), key=lambda row: row[2])
    assert [(e.user, e.item, e.time.second) for e in log.decode_ids().itertuples()] == expected
    pairs = [(a, b) for a, b in pairwise(sorted(expected, key=lambda row: row[0])) if a[0] == b[0]]
    assert statistics.duplicate_share == (len(rows) - len(expected)) / len(rows)
    assert statistics.tie_share == sum(a[2] == b[2] for a, b in pairs) / len(expected)
    assert statistics.repeat_share == sum(a[1] == b[1] for a, b in pairs) / len(expected)


@SEEDED
@given(EVENT_LISTS, st.integers(1, 3))
def test_sessions_equal_a_plain_loop(rows, gap):
    log, _ = order_rows(rows, "keep")
    split_sessions(log, timedelta(seconds=gap))
    expected, last_events = [], {}
    for user, _, time in sorted(rows, key=lambda row: row[2]):
        number, last_time = last_events.get(user, (1, time))
        last_events[user] = number + (time - last_time > gap), time
        expected.append(f"{user}#{last_events[user][0]}")
    assert log.decode_ids().user.tolist() == expected


@pytest.mark.parametrize("gap", ["1h", "60m", "3600s", timedelta(hours=1)])
def test_a_session_gap_splits_users_at_longer_pauses(gap):
    log = make_log().query("time.dt.hour < 12")
    import_frame(log, session_gap=gap, split="day")
    users = pq.read_table(get_prepared_path("shop"))["user_id"].to_pylist()
    assert set(users) == {f"{user}#{day}" for user in range(6) for day in range(1, 7)}


def test_a_doubled_log_equals_the_clean_log():
    log, doubled = make_log(), pd.concat([make_log()] * 2)
    assert import_frame(doubled).content_hash == import_frame(log).content_hash
    with pytest.raises(InputError, match=r"50\.0%.*--like.*--drop-duplicates"):
        import_frame(doubled, like="ml-1m")
    assert import_frame(doubled, like="ml-1m", keep_duplicates=False).dropped["duplicates"] == 864


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "Europe/London"])
def test_repeats_within_whole_days_need_a_decision(zone):
    log = make_log("2024-03-28")  # daylight saving time starts on 31 March
    log["time"] = log.time.dt.floor("D").dt.tz_localize(zone)
    with pytest.raises(InputError, match=r"whole days.*--keep-duplicates"):
        import_frame(log)
    assert sum(import_frame(log, keep_duplicates=True, split="day").stage_events) == 864
    assert (
        import_frame(log, keep_duplicates=False, split="day").dropped["duplicates"]
        == log.duplicated().sum()
    )


def test_blocks_within_one_timestamp_need_a_stated_order():
    log = make_log().assign(time=lambda log: log.time.dt.floor("D"))
    with pytest.raises(InputError, match=r"too coarse for --split blocks.*--ties oldest-first"):
        import_frame(log, keep_duplicates=True)
    info = import_frame(log, keep_duplicates=True, ties="oldest-first")
    assert info.stage_events == [518, 86, 86, 86, 88]


@pytest.mark.parametrize("item_type", [int, str])
@pytest.mark.parametrize("ascending", [True, False])
def test_ties_in_any_item_order_are_refused(item_type, ascending):
    log = make_log().astype({"item": item_type}).assign(time=lambda log: log.time.dt.floor("6h"))
    with pytest.raises(InputError, match="order of their item ids"):
        import_frame(log.sort_values(["time", "item"], ascending=[True, ascending]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"from_": "2024-01-02", "until": "2024-01-04", "split": "day"}, [144, 144, 144]),
        ({"until": date(2024, 1, 3), "split": "day"}, [144, 144, 144]),
        ({"until": "2024-01-03T14:00+02:00", "split": "day"}, [144, 144, 72]),
        ({"cut": "2024-01-04,2024-01-05T12:00"}, [432, 216, 216]),
        ({"cut": [date(2024, 1, 2), START + pd.Timedelta(days=5)]}, [144, 576, 144]),
    ],
)
def test_windows_and_cuts(options, expected):
    info = import_frame(make_log(), **options)
    assert (info.stage_events, info.rows_read) == (expected, 864)
    assert info.model_dump() == read_info(get_prepared_path("shop")).model_dump()


@pytest.mark.parametrize(
    "where",
    [
        {"clicked": True, "rating": [4, 5]},
        ["clicked=true", "rating=4,5"],
        ["clicked!=false", "rating!=3,"],
    ],
)
def test_row_filters_on_typed_columns(where):
    log = make_log().assign(clicked=np.arange(864) % 5 > 0, rating=[3, 4, 5, np.nan] * 216)
    expected = import_frame(log[log.clicked & (log.rating > 3)]).content_hash
    assert import_frame(log, where=where).content_hash == expected


def test_the_summary_reports_unmatched_and_dropped_filter_values():
    log = make_log().assign(event=["view"] * 860 + ["buy"] * 4)
    unmatched, dropped = import_frame(log, where="event=view,byu").summary.notes
    assert "event=byu" in unmatched
    assert "'buy' (4)" in dropped


def test_a_type_column_with_many_values_is_no_event_type():
    assert sum(import_frame(make_log().assign(type=range(864))).stage_events) == 864


@pytest.mark.parametrize(
    ("labels", "columns", "order"),
    [
        ([2, 10, 30], ["user", "item"], "user"),
        (["train", "valid", "test"], ["user", "item"], "time"),
        (["train", "valid", "test"], ["user", "item", "time"], "item"),
    ],
)
def test_given_stages_are_ordered(labels, columns, order):
    log = make_log().assign(part=np.repeat(labels, [432, 288, 144]))
    log = log.sort_values(order, kind="stable")[[*columns, "part"]]
    assert import_frame(log, stage="part").stage_events == [432, 288, 144]


def test_interleaved_stage_names_without_times_have_no_order():
    log = make_log().drop(columns="time").assign(part=["a", "b", "c"] * 288)
    with pytest.raises(InputError, match="order of the stages in 'part' is unknown"):
        import_frame(log, stage="part")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": "2024-01-03"}, "two or more ascending"),
        ({"cut": "2024-01-03,2024-01-02"}, "two or more ascending"),
        ({"cut": "2024-01-03,2025-01-01"}, "stage 2 empty.*2024-01-01 to 2024-01-06"),
        ({"cut": "2024-01-02,2024-01-03", "split": "day"}, "--split and --cut exclude"),
        ({"split": "cut"}, "--split takes one of"),
        ({"from_": "03/01/2024"}, "Invalid --from"),
        ({"from_": "2025-01-01"}, "keep no event.*2024-01-01 to 2024-01-06"),
        ({"session_gap": "30"}, "Invalid --session-gap"),
        ({"session_gap": "0m"}, "--session-gap.*greater than"),
        ({"where": "user"}, "Invalid --where"),
        ({"where": "shop=1"}, "no column 'shop'"),
        ({"encoding": "rot13"}, "Unknown --encoding"),
        ({"columns": "user,item"}, "--columns names 2 of 3"),
        ({"file_order": True, "split": "day"}, "Without a time column"),
        ({"file_order": True, "ties": "shuffle"}, "--ties shuffle needs times"),
        ({"file_order": True, "time": "time"}, "--file-order and --time exclude"),
    ],
)
def test_invalid_options_store_nothing(options, message):
    with pytest.raises(InputError, match=message):
        import_frame(make_log(), **options)
    assert not get_prepared_path("shop").exists()


def test_the_api_prints_its_summary_unless_quiet(capsys):
    import_frame(make_log(), quiet=True)
    summary = import_frame(make_log()).summary
    assert capsys.readouterr() == ("", f"{summary}\n")


def test_globo_is_read_from_its_hourly_files(monkeypatch):
    monkeypatch.setenv("ISRBENCH_MIRROR", ".")
    Path("globo/clicks").mkdir(parents=True)
    for day in range(17):
        times = 1_506_826_800_000 + day * 86_400_000 + np.array([0, 1, 2, 86_399_999])
        columns = {"user_id": 0, "session_id": day, "session_start": times[0]}
        clicks = pd.DataFrame(columns | {"click_article_id": range(4), "click_timestamp": times})
        clicks.to_csv(f"globo/clicks/clicks_hour_{24 * day:03}.csv", index=False)
    info = fetch_dataset("globo")
    assert (info.stage_events, info.rows_read, info.recipe["verified"]) == ([4] * 16, 68, False)


@pytest.mark.parametrize("condition", ["item>=4", "item<=4", "item=>4", "item>4"])
def test_a_comparison_is_not_read_as_an_equality(condition):
    with pytest.raises(InputError, match="Invalid --where"):
        import_frame(make_log(), where=condition)


def test_where_matches_either_encoding_of_an_accent():
    frame = make_log().assign(shop=np.resize(["café", "bar"], 864))
    assert sum(import_frame(frame, where="shop=cafe\u0301").stage_events) == 432


def test_a_directory_partitioned_by_event_type_is_refused():
    frame = make_log().assign(event=np.resize(["view", "buy"], 864))
    frame.to_parquet("log", partition_cols=["event"])
    with pytest.raises(InputError, match="event=buy, event=view"):
        import_frame("log")
    assert import_frame("log/event=view").rows_read == 432


@pytest.mark.parametrize("clock_format", ["%H", "%H%M", "%H%M%S"])
def test_a_clock_in_digits_is_not_read_as_seconds(clock_format):
    frame = make_log()
    frame = frame.assign(date=frame.time.dt.date, time=frame.time.dt.strftime(clock_format))
    with pytest.raises(InputError, match="not seconds since midnight"):
        import_frame(frame, time="date,time")


def test_time_format_describes_a_date_that_is_joined_to_a_clock():
    frame = make_log()
    parts = frame.assign(date=frame.time.dt.strftime("%d/%m/%Y"), time=frame.time.dt.time)
    expected = import_frame(frame).content_hash
    assert import_frame(parts, time_format="%d/%m/%Y").content_hash == expected
    with pytest.raises(InputError, match="full time"):
        import_frame(parts.assign(date=frame.time), time="date,time")


def test_given_stages_that_count_back_in_time_are_refused():
    with pytest.raises(InputError, match="Stage 1 ends before"):
        import_frame(make_log().assign(weeks_ago=np.repeat([2, 1, 0], 288)), stage="weeks_ago")
