"""Raw ids, of a prepared dataset and of a log that is not staged."""

from pathlib import Path

import pandas as pd
import pytest
from builders import make_random_events, store_events

from isrbench.datasets.log_reading import read_log
from isrbench.datasets.store import get_prepared_path, read_raw_ids


def test_raw_ids_are_indexed_by_number():
    events = make_random_events()
    dataset = store_events(events)
    for column, numbers in (("user", dataset.users), ("item", dataset.items)):
        raw_ids = read_raw_ids(get_prepared_path("small"), column)
        assert [raw_ids[number] for number in numbers] == events[column].tolist()


def test_the_cold_start_share_counts_events_on_new_items():
    events = make_random_events()
    dataset = store_events(events)
    for index in range(3):
        is_known = events.item[events.stage == index + 1].isin(events.item[events.stage <= index])
        assert 0 < dataset.compute_cold_start_share(index) == pytest.approx(1 - is_known.mean())


def test_read_log_orders_events_and_filters_no_user():
    Path("log.csv").write_text(
        "ann,007,view,2024-01-02T10:00\nbob,7,view,2024-01-01T09:00\n"
        "ann,NA,view,2024-01-01T11:00\nann,NA,cart,2024-01-03T11:30\n"
    )
    events = read_log("log.csv", columns="user,item,event,time", where="event=view")
    assert events[["user", "item"]].to_numpy().tolist() == [
        ["bob", "7"],
        ["ann", "NA"],
        ["ann", "007"],
    ]
    assert events.time[2] == pd.Timestamp("2024-01-02T10:00")


def test_read_log_accepts_one_event_without_a_time():
    events = read_log(pd.DataFrame({"user": [1], "item": [2]}), file_order=True)
    assert events.to_dict("list") == {"user": ["1"], "item": ["2"]}


def test_an_unknown_keyword_raises_type_error():
    with pytest.raises(TypeError, match="'member'"):
        read_log("log.csv", member="log.csv")
