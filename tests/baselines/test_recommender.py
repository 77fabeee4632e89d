"""`Recommender` and `isrbench recommend`: raw ids in, raw ids out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import MAX_LENGTH, make_random_events
from commands import read_documented_code
from models import fit_model, import_events
from typer.testing import CliRunner

from isrbench.baselines import Recommender
from isrbench.bench import api
from isrbench.bench.cli.main import app
from isrbench.datasets.errors import InputError
from isrbench.datasets.store import get_prepared_path, read_dataset

RAW_IDS = {"i0": "007", "i1": "7", "i2": "café", "i3": "=1+1", "i4": 'a,"b"'}


@pytest.fixture
def recommender():
    import_events(events=make_random_events(3).replace({"item": RAW_IDS}))
    return Recommender.load(fit_model("cooccurrence"))


def make_log(rows):
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    return log.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(log.time, "min"))


def invoke_recommend(arguments):
    command = f"recommend --model model --input log.csv {arguments}"
    return CliRunner().invoke(app, command, catch_exceptions=False)


def test_unknown_items_are_skipped_and_counted(recommender):
    result = recommender.recommend({3: ["x", "i5", "x", "i6"], "b": ["y"], "c": []})
    assert result[3] == recommender.recommend({0: ["i5", "i6"]})[0]
    assert (list(result), len(result[3]), result["b"], result["c"]) == ([3, "b", "c"], 20, [], [])
    assert (result.unknown_items, result.unknown_event_count) == ({"x": 2, "y": 1}, 3)
    assert result.skipped_users == ["b", "c"]
    assert result.to_frame()[["user_id", "rank"]].values.tolist() == [[3, n] for n in range(1, 21)]
    assert list(recommender.recommend({}).to_frame()) == ["user_id", "rank", "item_id", "score"]


def test_ids_match_as_in_an_import(recommender):
    ids = ["7", 7, np.int64(7), " 7", "007", "cafe\u0301"]
    result = recommender.recommend({index: [each] for index, each in enumerate(ids)}, 1)
    assert [items[0].item_id for items in result.values()] == ["7", "7", "7", "7", "007", "café"]


def test_a_long_session_is_cut_but_all_of_it_counts_as_seen(recommender):
    session = [f"i{number}" for number in range(5, 25)]
    expected = recommender.recommend({0: session[1 - MAX_LENGTH :]}, 100)[0]
    assert recommender.recommend({0: session}, 100)[0] == expected
    unseen = recommender.recommend({0: session}, 100, exclude_seen=True)[0]
    assert unseen == [item for item in expected if item.item_id not in session]
    assert len(unseen) == len(recommender.item_ids) - len(session)


@pytest.mark.parametrize("method", ["popularity", "finetune"])
def test_a_batch_equals_its_sessions_alone(method):
    import_events()
    recommender, rng = Recommender.load(fit_model(method)), np.random.default_rng(0)
    sessions = {user: [f"i{i}" for i in rng.integers(60, size=user % 12)] for user in range(400)}
    batch = recommender.recommend(sessions, exclude_seen=True)
    for user in rng.choice(400, 30):
        unfiltered = recommender.recommend({user: sessions[user]}, 100)[user]
        expected = [item for item in unfiltered if item.item_id not in sessions[user]][:20]
        assert [item.item_id for item in batch[user]] == [item.item_id for item in expected]
        assert dict(batch[user]) == pytest.approx(dict(expected), abs=1e-6)


def test_a_log_is_ordered_by_time(recommender):
    log = make_log([("b", "i7", 9), ("a", "i6", 2), ("b", "i8", 3), ("a", "i5", 1), ("a", "x", 4)])
    expected = recommender.recommend({"a": ["i5", "i6"], "b": ["i8", "i7"]}, 5).to_frame()
    pd.testing.assert_frame_equal(api.recommend("model", log, top_k=5), expected)


def test_only_the_last_session_is_scored_under_a_session_gap():
    import_events(session_gap="30m")
    recommender = Recommender.load(fit_model("cooccurrence"))
    rows = [("a", "i1", 0), ("a", "i2", 40), ("a", "x", 65), ("a", "i3", 95), ("b", "i4", 96)]
    log = make_log([*rows, ("c", "i5", 200), ("c", "x", 300), ("d", "i6", 400)])
    expected = recommender.recommend({"a": ["i2", "i3"], "b": ["i4"], "c": [], "d": ["i6"]})
    assert recommender.recommend_log(log) == expected
    assert "i1" not in dict(recommender.recommend_log(log, 100, exclude_seen=True)["a"])


def test_a_time_aware_backbone_gets_the_times_of_the_log():
    events = make_random_events(3)
    gaps = np.random.default_rng(0).integers(1, 900, len(events))
    events["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(gaps.cumsum(), "s")
    import_events(events=events)
    recommender = Recommender.load(fit_model("finetune", stages=1, backbone="tisasrec"))
    cases = read_dataset(get_prepared_path("shop")).get_test_cases(1)
    expected = recommender.method.score(cases.prefixes[3:4])[0].sort(descending=True).values[:20]
    prefix = cases.prefixes[3:4].compact()
    times = prefix.times.view("M8[us]")
    log = pd.DataFrame({"user": "u", "item": recommender.item_ids[prefix.events], "time": times})
    assert [s for _, s in recommender.recommend_log(log)["u"]] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match="needs timestamps"):
        recommender.recommend({"u": ["i1"]})
    with pytest.raises(InputError, match="needs timestamps"):
        recommender.recommend_log(log, file_order=True)


@pytest.mark.parametrize(
    ("sessions", "top_k", "message"),
    [
        (["i5"], 20, "mapping"),
        ({"u": "i5"}, 20, "list of item ids"),
        ({"u": {"i5", "i6"}}, 20, "list of item ids"),
        ({"u": [7.0]}, 20, "item id 7.0"),
        ({"u": ["i5"]}, 0, "top_k"),
        ({"u": ["i5"]}, True, "top_k"),
    ],
)
def test_bad_arguments_are_refused(recommender, sessions, top_k, message):
    with pytest.raises(InputError, match=message):
        recommender.recommend(sessions, top_k)


def test_a_damaged_directory_is_refused(recommender):
    for filename in recommender.manifest.filenames:
        content = (path := Path("model", filename)).read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(InputError, match="checksum"):
            Recommender.load("model")
        path.unlink()
        with pytest.raises(InputError, match="is missing"):
            Recommender.load("model")
        path.write_bytes(content)
    manifest = recommender.manifest.model_dump(mode="json")
    outside = {"items_file": f"../model/{manifest['items_file']}"}
    for changes, message in [({"format": 2}, "newer isrbench"), (outside, "damaged")]:
        Path("model/model.json").write_text(json.dumps(manifest | changes))
        with pytest.raises(InputError, match=message):
            Recommender.load("model")
    with pytest.raises(InputError, match="not a model directory"):
        Recommender.load("results")


def test_the_command_writes_each_format(recommender):
    log = make_log([(f"0{index}", each, index) for index, each in enumerate(RAW_IDS.values())])
    log.rename(columns={"item": "page"}).to_csv("log.csv", index=False)
    expected = recommender.recommend_log(log, 1).to_frame()
    assert expected.item_id.tolist() == list(RAW_IDS.values())
    lines = invoke_recommend("--item page --top-k 1 --format jsonl").stdout.splitlines()
    pd.testing.assert_frame_equal(pd.DataFrame(map(json.loads, lines)), expected)
    Path("out.csv").write_text(invoke_recommend("--item page --top-k 1 --format csv").stdout)
    frame = pd.read_csv("out.csv", dtype={"user_id": "str", "item_id": "str"})
    pd.testing.assert_frame_equal(frame, expected.replace({"=1+1": "'=1+1"}))
    rows = invoke_recommend("--item page --top-k 2 --exclude-seen").stdout.splitlines()[1:]
    unseen = recommender.recommend_log(log, 2, exclude_seen=True).to_frame()
    assert [row.split()[2] for row in rows] == unseen.item_id.tolist()


def test_the_command_fails_if_no_item_is_known(recommender):
    make_log([("u", "x", 0)]).to_csv("log.csv", index=False)
    with pytest.raises(InputError, match="knows none"):
        invoke_recommend("")


def test_the_documented_example_runs():
    fit_model("cooccurrence", dataset="demo")
    (code,) = read_documented_code("models.md")
    exec(code, namespace := {})
    result = namespace["result"]
    assert (list(map(len, result.values())), result.unknown_items) == ([5, 5], {"sold-out": 1})
