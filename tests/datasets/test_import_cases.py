"""Synthetic logs in published layouts. `import_cases/expected` holds their true events."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from isrbench.bench.cli.data import app
from isrbench.datasets.errors import InputError
from isrbench.datasets.importing import import_log
from isrbench.datasets.preprocessing.filters import drop_rare_ids
from isrbench.datasets.registry import fetch_dataset
from isrbench.datasets.store import get_prepared_path, read_dataset, read_info

CASES = Path(__file__).with_name("import_cases")
ALL_EVENTS = "--where event=view,addtocart,transaction"
ALL_BEHAVIORS = "pv,cart,buy,fav"


@pytest.fixture
def unfiltered(monkeypatch):
    """Keeps the users with one event in a stage, so that the stored rows are all that was read."""
    monkeypatch.setattr(
        "isrbench.datasets.preprocessing.recipe.drop_rare_ids",
        lambda events, thresholds, **options: drop_rare_ids(events, [], **options),
    )


def run_import(command):
    """Run `isrbench data import` on a case, and return its output."""
    name, *options = shlex.split(command)
    arguments = ["import", str(CASES / name), "--name", "case", "--replace", *options]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def get_info():
    return read_info(get_prepared_path("case"))


def read_stored_events():
    stored = pd.read_parquet(get_prepared_path("case"))
    events = pd.DataFrame({"user": stored.user_id, "item": stored.item_id})
    return events.assign(time=stored.time.astype("M8[us]")) if "time" in stored else events


def read_case(name):
    return pd.read_csv(CASES / name, dtype=str, keep_default_na=False)


def list_sequences(events):
    return events.groupby("user").item.agg(list).to_dict()


@pytest.mark.parametrize(
    "command",
    [
        "amazon2014_ratings.csv --columns user,item,rating,time",
        "amazon2014_ratings.csv --like amazon-sports --columns user,item,rating,time",
        "amazon2018.json",
        "diginetica_views.csv --user sessionId",
        f"duplicate_rows.csv {ALL_EVENTS}",
        "foursquare_latin1_no_header.txt --encoding latin-1 --columns user,item,,category,,,,time",
        "hm.csv",
        "kuairand.csv",
        "lastfm_stray_quotes.tsv --item artid",
        "otto_nested.jsonl",
        "rees46_two_months_cat.csv",
        f"retailrocket_events.csv {ALL_EVENTS}",
        "taobao_no_header.csv --columns user,item,category,event,time "
        f"--where event={ALL_BEHAVIORS}",
        f"taobao_stray_days_kept.csv --where behavior_type={ALL_BEHAVIORS} --split day "
        "--from 2017-11-25 --until 2017-12-03",
        "tmall_mmdd.csv --time-format %m%d",
    ],
)
def test_a_case_gives_its_true_events(command, unfiltered):
    run_import(command)
    name = Path(command.split()[0]).stem
    expected, actual = read_case(f"expected/{name}.csv"), read_stored_events()
    if name == "tmall_mmdd":  # the file has no year
        expected["time"] = expected.time.str.replace("2014", "2000")
    expected["time"] = pd.to_datetime(expected.time).astype("M8[us]")
    if name == "diginetica_views":  # its timeframe is scaled, and so gives only an order
        assert list_sequences(actual) == list_sequences(expected)
    else:
        assert sorted(actual.itertuples(False)) == sorted(expected.itertuples(False))
    assert actual.time.is_monotonic_increasing


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("amazon2014_ratings.csv --like amazon-sports", "item 'AUSER00001'.*--columns"),
        ("day_and_seconds.csv", "--time day,time"),
        ("day_and_seconds.csv --time time", "--time day,time"),
        ("foursquare_latin1_no_header.txt --columns user,item,,,,,,time", "--encoding"),
        ("one_timestamp.csv", "one time.*--file-order"),
        ("otto_nested.jsonl --where type=click", r"keeps no row.*'clicks' \(360\)"),
        ("precut_blocks.csv", "--stage"),
        ("precut_blocks.csv --time block", "one time.*--stage"),
        ("retailrocket_events.csv", r"'view' \(303\).*--where event="),
        ("sasrec_user_item.txt", "--columns"),
        ("sasrec_user_item.txt --columns user,item", "--file-order"),
        ("taobao_no_header.csv", "--columns"),
        ("taobao_no_header.csv --columns user,item,category,event,time", "--where event="),
        ("ties_sorted_by_item.csv.gz --time date", "order of their item ids.*--ties"),
        ("ties_sorted_by_item.csv.gz --time date --ties shuffle", "298 row.*--keep-duplicates"),
        ("tiny_test_stage.csv --split week", "Stage 3 .2024-01-22 to 2024-01-28.*only 5 .*--cut"),
        ("tmall_mmdd.csv", "--time-format '%m%d'"),
        ("zero_timestamps.csv --split week", "line 2: the time.* 40 row.*--skip-missing"),
    ],
)
def test_a_case_is_refused_with_its_cause_and_the_option_that_settles_it(command, message):
    with pytest.raises(InputError, match=message):
        run_import(command)
    assert not get_prepared_path("case").exists()


def test_duplicates_are_counted_and_can_be_kept(unfiltered):
    assert "Duplicates: 10.0%" in run_import(f"duplicate_rows.csv {ALL_EVENTS}")
    assert get_info().dropped == {"duplicates": 40}
    run_import(f"duplicate_rows.csv {ALL_EVENTS} --keep-duplicates")
    assert len(read_stored_events()) == 400


def test_where_selects_an_event_type(unfiltered):
    run_import("retailrocket_events.csv --where event=view")
    assert (len(read_stored_events()), get_info().rows_read) == (303, 360)


def test_the_summary_names_the_chosen_and_the_ignored_columns():
    summary = import_log(CASES / "kuairand.csv", "case").summary
    assert summary.columns == {"user": "user_id", "item": "video_id", "time": "time_ms"}
    assert summary.ignored_columns[:2] == ["date", "hourmin"]
    assert summary.time_format == "epoch milliseconds"
    assert list(map(str, summary.time_range)) == ["2022-04-08 00:13:50", "2022-04-13 23:11:13"]
    assert str(summary) in run_import("kuairand.csv")


@pytest.mark.parametrize(
    ("command", "date_column", "clock_column"),
    [
        ("date_and_time.csv", "date", "time"),
        ("day_and_seconds.csv --time day,time", "day", "time"),
        ("ties_sorted_by_item.csv.gz", "date", "clock"),
    ],
)
def test_a_date_and_a_time_of_day_are_joined(command, date_column, clock_column, unfiltered):
    run_import(command)
    rows = read_case(command.split()[0])
    clocks = rows[clock_column].map(lambda text: text if ":" in text else f"{text}s")
    times = pd.to_datetime(rows[date_column]) + pd.to_timedelta(clocks)
    expected = zip(rows.iloc[:, 0], rows.iloc[:, 1], times, strict=True)
    assert sorted(read_stored_events().itertuples(False)) == sorted(expected)


@pytest.mark.parametrize(("ties", "expected"), [("shuffle", 0.5), ("oldest-first", 1)])
def test_ties_that_are_sorted_by_item_can_be_shuffled(ties, expected):
    run_import(f"ties_sorted_by_item.csv.gz --time date --ties {ties} --drop-duplicates")
    steps = read_stored_events().astype({"item": int}).groupby(["user", "time"]).item.diff()
    assert (steps.dropna() > 0).mean() == pytest.approx(expected, abs=0.02)


def test_file_order_keeps_every_row_in_its_position(unfiltered):
    run_import("one_timestamp.csv --file-order")
    rows = read_case("one_timestamp.csv")[["user_id", "item_id"]]
    assert read_stored_events().to_numpy().tolist() == rows.to_numpy().tolist()
    run_import("sasrec_user_item.txt --columns user,item --file-order")
    expected = read_case("expected/sasrec_user_item.csv")
    assert list_sequences(read_stored_events()) == list_sequences(expected)


def test_given_stages_are_kept():
    run_import("precut_blocks.csv --stage block")
    assert get_info().stage_events == [180, 36, 36, 36, 36, 36]
    expected = read_case("expected/precut_blocks.csv")
    assert list_sequences(read_stored_events()) == list_sequences(expected)


def test_time_zero_is_missing():
    run_import("zero_timestamps.csv --split week --skip-missing")
    assert (get_info().dropped["rows with no time"], get_info().stages) == (40, 4)
    assert read_stored_events().time.min().year == 2024


def test_placeholder_users_are_named_with_their_shares(unfiltered):
    summary = import_log(CASES / "placeholder_users.csv", "case").summary
    expected = {("user", "nan"): 0.25, ("user", "None"): 0.25, ("user", "null"): 0.125}
    assert summary.placeholder_shares == expected
    assert "'null' has 12.5%" in str(summary)
    run_import("placeholder_users.csv --where user_id!=nan,None,null")
    assert len(read_stored_events()) == 225


@pytest.mark.parametrize("behaviors", [ALL_BEHAVIORS, "pv"])
def test_stray_days_form_no_stages(behaviors):
    run_import(f"taobao_stray_days_kept.csv --split day --where behavior_type={behaviors}")
    assert get_info().stages == 9


def test_a_tiny_test_stage_can_be_merged_with_cut():
    run_import("tiny_test_stage.csv --cut 2024-01-08,2024-01-15,2024-01-29")
    assert get_info().stage_events == [500, 500, 1000, 500]


def test_two_files_equal_their_concatenation():
    lines = (CASES / "rees46_two_months_cat.csv").read_text().splitlines(keepends=True)
    first, second = Path("october.csv").absolute(), Path("november.csv").absolute()
    first.write_text("".join(lines[:181]))
    second.write_text("".join(lines[181:]))
    run_import("rees46_two_months_cat.csv")
    expected = get_info()
    assert expected.dropped["repeated headers"] == 1
    run_import(f"{first} {second}")
    assert get_info().content_hash == expected.content_hash


def test_parallel_lists_in_parquet_equal_the_nested_log():
    events = read_case("expected/otto_nested.csv")
    events.groupby("user").agg(list).reset_index().to_parquet("lists.parquet")
    expected = import_log(CASES / "otto_nested.jsonl", "nested").content_hash
    assert import_log("lists.parquet", "lists").content_hash == expected


def test_advice_omits_min_events_when_it_is_1():
    with pytest.raises(InputError, match="--session-gap") as error:
        run_import("kuairand.csv --session-gap 1s")
    assert "--min-events" not in str(error.value)


@pytest.fixture
def globo_path(mirror):
    if not (path := mirror / "globo-clicks.parquet").exists():
        pytest.skip("needs the Globo log in ISRBENCH_MIRROR")
    return path


def test_globo_imports_by_day_despite_its_late_clicks(globo_path):
    info = import_log(globo_path, "case", split="day")
    assert (info.stages, info.rows_read) == (17, 2_988_181)  # the log touches 17 days in UTC


def test_globo_has_16_days_with_a_changing_catalogue(globo_path):
    info = fetch_dataset("globo")
    assert (info.stages, info.rows_read, info.recipe["verified"]) == (16, 2_988_181, True)
    clicks = pd.read_parquet(globo_path)
    days = (clicks.click_timestamp - 1_506_826_800_000) // 86_400_000  # from 2017-10-01 03:00 UTC
    is_kept = (days < 16) & (clicks.groupby([days, "session_id"]).session_id.transform("size") > 1)
    assert info.stage_events == np.bincount(days[is_kept]).tolist()
    dataset = read_dataset(get_prepared_path("globo"))
    for index in range(1, 16):
        items = dataset.items[slice(*dataset.bounds[index : index + 2])]
        assert 0.2 < np.mean(items >= dataset.get_catalogue_size(index - 1)) < 0.41


@pytest.mark.parametrize(
    ("name", "options", "expected_hash"),
    [
        ("gowalla-1000-users.txt.gz", {"like": "gowalla", "min_events": 3}, "97e13557984bb3b4"),
        ("amazon-sports-2014.csv.gz", {"min_events": 3}, "ed715382c79fbf6f"),
        ("amazon-beauty-2014.csv.gz", {"split": "leave-last-two"}, "d2ac53a8007a6dee"),
        ("ml-1m-5core.dat.gz", {"like": "ml-1m"}, "ae4922908ef5faac"),
    ],
)
def test_a_stand_in_has_the_hash_of_its_reference_records(mirror, name, options, expected_hash):
    if not (path := mirror / "stand-ins" / name).exists():
        pytest.skip("needs the stand-ins in ISRBENCH_MIRROR")
    assert import_log(path, "case", **options).content_hash.startswith(expected_hash)
