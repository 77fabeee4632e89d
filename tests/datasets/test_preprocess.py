from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isrbench.datasets.drop_counts import DropCounter
from isrbench.datasets.errors import InputError
from isrbench.datasets.preprocessing import splits
from isrbench.datasets.preprocessing.filters import drop_rare_ids
from isrbench.datasets.preprocessing.recipe import Recipe

START = pd.Timestamp("2024-01-01")  # a Monday


def make_events(pairs):
    return pd.DataFrame([(str(u), str(i)) for u, i in pairs], columns=["user", "item"])


def make_timed_events(days, users="u"):
    return pd.DataFrame({"time": START + pd.to_timedelta(days, "D"), "user": users})


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=50), st.integers(2, 4))
def test_filters_equal_plain_loops_and_the_iterated_one_is_idempotent(pairs, k):
    def filter_once(rows):
        for side in (1, 0):
            counts = Counter(row[side] for row in rows)
            rows = [row for row in rows if counts[row[side]] >= k]
        return rows

    core = pairs
    while core != filter_once(core):
        core = filter_once(core)
    thresholds, drops = [("item", k), ("user", k)], DropCounter()
    once = drop_rare_ids(make_events(pairs), thresholds, DropCounter())
    iterated = drop_rare_ids(make_events(pairs), thresholds, drops, iterate=True)
    assert once.to_numpy().tolist() == make_events(filter_once(pairs)).to_numpy().tolist()
    assert iterated.to_numpy().tolist() == make_events(core).to_numpy().tolist()
    assert drop_rare_ids(iterated, thresholds, DropCounter(), iterate=True).equals(iterated)
    assert drops.counts.total() == len(pairs) - len(core)


def test_one_pass_is_not_a_core():
    events, thresholds = (
        make_events(["ax", "ay", "bx", "by", "bz", "cz"]),
        [("item", 2), ("user", 2)],
    )
    assert len(drop_rare_ids(events, thresholds, DropCounter())) == 5
    assert len(drop_rare_ids(events, thresholds, DropCounter(), iterate=True)) == 4


def test_blocks_give_the_remainder_to_the_last():
    assert np.bincount(splits.split_into_blocks(make_timed_events(range(27)))).tolist() == [
        16,
        2,
        2,
        2,
        5,
    ]


def test_calendar_periods_skip_those_without_events():
    events = make_timed_events([0, 0.99, 1, 6.99, 7, 31, 100])
    assert splits.split_by_calendar(events, "D").tolist() == [0, 0, 1, 2, 3, 4, 5]
    assert splits.split_by_calendar(events, "W").tolist() == [0, 0, 0, 0, 1, 2, 3]
    assert splits.split_by_calendar(events, "M").tolist() == [0, 0, 0, 0, 0, 1, 2]


def test_a_very_small_period_is_merged_into_its_neighbour():
    days = [-9000] + [0] * 30 + [1] * 30 + [2] * 30 + [3] * 2
    assert np.bincount(splits.split_by_calendar(make_timed_events(days), "D")).tolist() == [
        31,
        30,
        32,
    ]


@pytest.mark.parametrize(
    ("period_sizes", "expected"),
    [
        ([3] * 6 + [30] * 9 + [3] * 6, [48, *[30] * 7, 48]),  # most periods are stray
        ([20_000] * 3 + [1500, 250, 120, 110, 9, 9, 9], [20_000, 20_000, 22_007]),
        ([50_000, 1200, 1100, 1300], [50_000, 1200, 1100, 1300]),  # small, but not stray
    ],
)
def test_stray_periods_form_no_stages(period_sizes, expected):
    events = make_timed_events(np.repeat(range(len(period_sizes)), period_sizes))
    assert np.bincount(splits.split_by_calendar(events, "D")).tolist() == expected


def test_a_cut_starts_its_stage():
    cuts = [START + pd.Timedelta(days=day) for day in (1, 3)]
    stages = splits.split_at_times(make_timed_events([0, 0.999, 1, 2, 3, 9]), cuts)
    assert stages.tolist() == [0, 0, 1, 1, 2, 2]


def test_aders_weeks_count_back_and_include_their_right_end():
    days = 200 - np.array([200, 112, 111.9, 7, 6.9, 0])
    assert splits.split_ader_weeks(make_timed_events(days)).tolist() == [0, 0, 1, 15, 16, 16]


def test_aders_days_start_where_a_session_first_ends():
    events = make_timed_events([0, 0.25, 0.5, 1.5, 1.6, 17.5, 17.6], list("abbacdd"))
    assert splits.split_ader_days(events).tolist() == [0, 0, 0, 0, 1, 16, splits.NO_STAGE]


def test_leave_last_two():
    assert splits.split_leave_last_two(make_timed_events(range(7), list("ababaab"))).tolist() == [
        0,
        0,
        0,
        1,
        1,
        2,
        2,
    ]


def test_blocks_are_filtered_one_by_one_after_low_ratings_are_dropped():
    events = make_timed_events(range(53), ["low"] * 3 + ["u"] * 49 + ["lone"])
    events = events.assign(item="x", rating=[2] * 3 + [3] * 50)
    events.loc[[3, 40, 50], "item"] = "thrice in all, but once in a block"
    drops = DropCounter()
    kept = Recipe(min_events=3, min_rating=3).assign_stages(events, drops)
    assert np.bincount(kept.stage).tolist() == [29, 5, 4, 5, 3]
    assert list(drops.counts.values()) == [3, 1, 3, 0]


def test_too_many_stages_are_refused():
    with pytest.raises(InputError, match="500 stages, and the limit is 400"):
        Recipe(split="day").assign_stages(
            make_timed_events(range(500)).assign(item="x"), DropCounter()
        )
