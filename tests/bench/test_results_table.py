"""`isrbench table` and `api.table`."""

import io
import re
from pathlib import Path

import pandas as pd
import pytest
from latex import compile_latex, needs_latex
from records import (
    make_dataset_info,
    make_seed_records,
    make_study_record,
    make_synthetic_record,
    replace_header,
    save_records,
)
from scipy import stats
from typer.testing import CliRunner

from isrbench.bench import api
from isrbench.bench.analysis import grouping
from isrbench.bench.analysis.measures import ACCURACY
from isrbench.bench.cli.main import app
from isrbench.bench.experiments.results_table import Selection, build_results_table
from isrbench.bench.storage.format import Tuning

LONG_NAME = "ConflictAwareContrastiveRegularizationWithReplay_v2 & 50% more [x]"


def make_records(dataset, means, seed_step=0.001, **settings):
    """Three seeds of each method. The method "mine" is a plugin."""
    info, records = make_dataset_info(dataset, origin="imported", content_hash=dataset), []
    for method, mean in means.items():
        is_plugin = method == "mine"
        name, step = ("finetune", 0) if is_plugin else (method, seed_step)
        seeds = make_seed_records(name, [0.9, mean, mean], step, info=info, **settings)
        fields = {"method": "mine", "label": LONG_NAME, "source": "x", "source_name": "m.py:Mine"}
        records += [replace_header(record, **fields) if is_plugin else record for record in seeds]
    return records


@pytest.fixture
def records():
    return [
        *make_records("shop", {"mine": 0.44, "ewc": 0.3, "ader": 0.4}),
        *make_records("news", {"mine": 0.199, "ewc": 0.2, "popularity": 0.1}),
    ]


def run_table(*arguments):
    return CliRunner().invoke(app, ["table", "--results", "results", *arguments])


def test_the_highlighted_method_is_tested_against_the_best_other_one(records):
    result = build_results_table(records, Selection(["shop", "news"], metrics=["Recall@20"]))
    tested = result.frame.dropna(subset="best_other")
    assert list(zip(tested.method, tested.best_other, strict=True)) == [
        (LONG_NAME, "ADER"),
        (LONG_NAME, "EWC"),
    ]
    assert list(tested.improvement) == pytest.approx([0.1, -0.005])
    # Only the other method's seeds vary, so these are one-sample t-tests. Holm doubles the first.
    shop, news = (stats.ttest_1samp([-0.001, 0, 0.001], d).pvalue for d in (0.04, 0.001))
    assert list(tested.p_value) == pytest.approx([2 * shop, news], rel=1e-4)
    assert [list(map(str, row)) for row in result.table.text_rows] == [
        ["EWC", "0.3000 ±0.0010", "0.2000 ±0.0010"],
        ["ADER", "0.4000 ±0.0010", "–"],
        ["Popularity", "–", "0.1000 ±0.0010"],
        [LONG_NAME, "0.4400 ±0.0000", "0.1990 ±0.0000"],
        ["Improvement", "+10.0%†", "-0.5%"],
    ]
    assert [cell.rank for cell in result.table.rows[-1][1:]] == [1, 2]


def test_the_command_and_the_function_give_the_same_numbers(records):
    save_records(Path("results"), records)
    options = ["--dataset", "shop", "--method", "ader,ewc", "--metric", "mrr@10,ndcg@20"]
    printed = run_table(*options, "--highlight", "lab/m.py:Mine", "--format", "csv").stdout
    frame = api.table(
        "results",
        datasets="shop",
        methods=["ader", "ewc"],
        metrics=["mrr@10", "ndcg@20"],
        highlight="mine",
        out="out/table.csv",
    )
    assert printed == Path("out/table.csv").read_text()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), frame, check_dtype=False)
    assert list(frame.method) == ["ADER", "EWC", LONG_NAME] * 2
    assert list(frame["std"][:3]) == pytest.approx([0.001, 0.001, 0])
    with pytest.raises(api.InputError, match="pdf"):
        api.table("results", out="table.pdf")


def test_the_caption_is_short_even_with_every_clause(records):
    single_seed = make_records("shop", {"retrain": 0.41})[:1]
    untested = make_records("mall", {"mine": 0.4, "ewc": 0.3})[::3]
    result = build_results_table([*records, *single_seed, *untested], Selection())
    text = result.format_text("latex")
    (caption,) = re.findall(r"\\caption\{(.*)\}", text)
    assert "borrowed" in caption
    assert "untested" in caption
    assert len(caption.split()) < 50
    assert "\\label{tab:results-mall-news-shop}" in text
    assert not re.search(r"Table \d", text)
    assert "| **0.4400 ±0.0000** |" in result.format_text("markdown")


@needs_latex
def test_the_smallest_and_the_largest_table_fit_an_acm_page():
    methods = [
        "mine",
        "scratch",
        "finetune",
        "retrain",
        "linrec",
        "ewc",
        "ader",
        "sa-caisr",
        "blend",
    ]
    names = [f"a_dataset_with_a_very_long_name_number_{n}" for n in range(5)]
    records = [r for name in names for r in make_records(name, dict.fromkeys(methods, 0.3))]
    keys = [measure.key for measure in ACCURACY]
    selections = Selection(names[:1], metrics=keys[:1]), Selection(metrics=keys), Selection()
    texts = [build_results_table(records, each).format_text("latex") for each in selections]
    assert [text.startswith(r"\begin{table*}") for text in texts] == [False, True, True]
    assert compile_latex(texts) == []


def test_the_highlighted_method_is_the_last_row_even_if_methods_omits_it(records):
    table = build_results_table(
        records, Selection(["shop"], ["ader", "ewc"], highlight="mine")
    ).table
    assert [row[0] for row in table.text_rows] == ["ADER", "EWC", LONG_NAME, "Improvement"]
    assert table.footer[0][1].value == pytest.approx(0.1)


def test_a_name_selects_no_ablation_or_other_variant_of_the_method():
    variants = {}, {"fisher": False}, {"dropout": 0.1}
    records = [make_synthetic_record("sa-caisr", [0.3] * 3, **changes) for changes in variants]
    for methods, expected in [
        (["sa-caisr"], ["SA-CAISR"]),
        (None, ["SA-CAISR", "SA-CAISR (dropout=0.1)"]),
        (["SA-CAISR (fisher=False)"], ["SA-CAISR (fisher=False)"]),
    ]:
        table = build_results_table(records, Selection(methods=methods)).table
        assert [row[0] for row in table.rows] == expected


def test_one_seed_gives_no_p_value_but_the_command_that_adds_seeds(records):
    result = build_results_table(records[::3], Selection(["shop"]))
    assert (result.frame.p_value.count(), result.frame.improvement.count()) == (0, 3)
    assert "†" not in result.format_text("markdown")
    assert "add-seeds" in [note.id for note in result.caveats]


def test_without_a_highlight_nothing_is_tested(records):
    result = build_results_table(records, Selection(methods=["ader", "ewc"]))
    assert [row[0] for row in result.table.text_rows] == ["ADER", "EWC"]
    assert result.frame.p_value.isna().all()


def test_only_the_selected_methods_limit_the_updates():
    tuning = Tuning(dataset="diginetica", trials=5, updates=2, seed=0, values={"dropout": 0.1})
    records = [
        make_synthetic_record("finetune", [0.9, 0.3, 0.5]),
        make_synthetic_record("ader", [0.9, 0.2]),
        replace_header(make_synthetic_record("ewc", [0.9] * 3, dropout=0.1), tuned=tuning),
    ]
    for others, mean, is_partial in [([], 0.4, False), (["ader"], 0.3, True), (["ewc"], 0.5, True)]:
        result = build_results_table(records, Selection(methods=["finetune", *others]))
        assert result.frame["mean"][0] == pytest.approx(mean)
        assert (result.table.column_groups[1] != "diginetica") == is_partial


def test_a_variant_is_named_by_its_row_label():
    records = make_records("shop", {"ewc": 0.3}, dropout=0.1, width=8)
    records += make_records("shop", {"ewc": 0.4}, dropout=0.2, width=16)
    save_records(Path("results"), records)
    label = "EWC (dropout=0.2, width=16)"
    assert isinstance(run_table("--highlight", "ewc").exception, api.InputError)
    frame = pd.read_csv(io.StringIO(run_table("--method", label, "--format", "csv").stdout))
    assert set(frame.method) == {label}
    assert api.table("results", highlight=label).improvement.max() == pytest.approx(1 / 3)


def test_a_reference_row_has_its_plain_label_and_a_caveat(records, monkeypatch):
    monkeypatch.setattr(grouping, "load_reference_records", lambda: records[3:6])
    result = build_results_table(grouping.add_reference_records(records[:3]), Selection())
    assert set(result.frame.method) == {"EWC", LONG_NAME}
    assert [note.subjects for note in result.caveats if note.id == "reference"] == [["EWC"]]


@pytest.mark.parametrize(
    ("selection", "named"),
    [
        (Selection(datasets=["mall"]), "mall"),
        (Selection(methods=["ewc", "blend"]), "blend"),
        (Selection(metrics=["auc"]), "auc"),
        (Selection(highlight="blend"), "blend"),
        (Selection(["shop", "news"], ["ader"]), "news"),
        (Selection(methods=["ewc", "sasrec"]), "sasrec.*incremental"),
    ],
)
def test_a_name_that_selects_nothing_is_an_error(records, selection, named):
    with pytest.raises(api.InputError, match=named):
        build_results_table([*records, make_study_record("sasrec")], selection)


def test_protocols_share_no_table(records):
    records.append(make_study_record("sasrec"))
    assert set(build_results_table(records, Selection()).frame.dataset) == {"shop", "news"}
    frame = build_results_table(records, Selection(methods=["sasrec"])).frame
    assert frame["mean"][0] == records[-1].stages[0].metrics["recall@20"]
