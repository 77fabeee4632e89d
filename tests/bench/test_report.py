"""Rendering: every format, special characters, and the same bytes from the same records."""

import html
import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest
from builders import make_random_events, store_events
from latex import compile_latex, needs_latex
from matplotlib.colors import to_hex
from records import (
    build_block,
    format_column,
    get_column,
    get_tables,
    make_dataset_info,
    make_seed_records,
    make_study_record,
    make_synthetic_record,
    replace_header,
    save_records,
)

from isrbench.baselines.registry import OPTIONAL_BASELINES, TABLE2_METHODS
from isrbench.bench import api
from isrbench.bench.cli.run import TargetName
from isrbench.bench.experiments.blocks import create_chart
from isrbench.bench.experiments.diagnostics import build_stage_figure
from isrbench.bench.experiments.registry import ARTIFACTS, build_groups
from isrbench.bench.experiments.report import build_report
from isrbench.bench.experiments.sa_caisr.table1 import build_recorded_table1
from isrbench.bench.rendering.figure import Figure
from isrbench.bench.rendering.files import format_anchor, format_markdown_page, write_pages
from isrbench.bench.rendering.interactive import build_plot
from isrbench.bench.rendering.latex import format_latex
from isrbench.bench.rendering.plots import assign_styles, render_figure
from isrbench.bench.rendering.table import Number, Table, format_csv
from isrbench.bench.storage.store import Store
from isrbench.datasets.statistics import compute_stage_statistics

ROOT = Path(__file__).parents[2]
NAMES = ["<script>", "a_b&c%", "=1+1", r"[x] $\frac{ | *{0}"]
SPECIAL_TABLE = Table(
    "<b>#1",
    ["@name", "Δ"],
    [[name, Number(0.005, "+.1%", rank=1)] for name in NAMES]
    + [["†", Number(-1000, ",.0f", 2, rank=2)]],
    ["5% ≤ ~^"],
)


LABELS = ["reproduced", "not reproduced", "inconclusive", "not run"]


@pytest.fixture(scope="module")
def reference_pages():
    return build_report(Store(ROOT / "results/reference").require_records())


def make_plugin_record(name, values, **options):
    record = make_synthetic_record("finetune", values, **options)
    return replace_header(record, method=name, label=name, source=name)


def test_names_stay_text_in_every_format(capsys):
    SPECIAL_TABLE.print()
    printed = capsys.readouterr().out
    assert all(name in printed for name in NAMES)
    assert "| \\<script\\> | **+0.5%** |\n| a\\_b\\&c% |" in SPECIAL_TABLE.to_markdown()
    frame = pd.read_csv(io.StringIO(format_csv(SPECIAL_TABLE.to_frame())))
    assert list(frame["'@name"]) == [*NAMES[:2], "'=1+1", NAMES[3], "†"]
    assert (list(frame["Δ"]), frame["Δ std"].iloc[-1]) == ([0.005] * 4 + [-1000], 2)
    assert r"a\_b\&c\% & \textbf{+0.5\%} \\" in format_latex(SPECIAL_TABLE)


@needs_latex
def test_every_committed_table_fits_an_acm_page():
    texts = [path.read_text() for path in (ROOT / "reports/tables").glob("*.tex")]
    assert len(texts) > 40
    assert compile_latex([format_latex(SPECIAL_TABLE), *texts]) == []


def test_a_report_on_a_users_data_and_methods():
    info = make_dataset_info("../<script>", origin="imported")
    records = [make_plugin_record(n, [0.3 + i / 100] * 3, info=info) for i, n in enumerate(NAMES)]
    records += [make_synthetic_record("sa-caisr", [0.2] * 3, info=info, top_k=k) for k in (16, 64)]
    save_records(Path("results"), [*records, make_study_record("sasrec")])
    page = api.report("results", "out").read_text()

    body = page[page.index("<nav>") : page.index("</main>")]
    assert "<script" not in body
    assert "a_b&amp;c%" in body
    plots = [json.loads(html.unescape(text)) for text in re.findall("data-plot='(.*?)'", body)]
    assert "&lt;script&gt;" in [trace["name"] for trace in plots[0]["data"]]
    assert not re.search(r"<(script|link|img)[^>]* (src|href)=", page[: page.index("</main>")])
    targets = re.findall(r'href="(.*?)"', body)
    assert {f"#{name}" for name in re.findall(r' id="(.*?)"', body)} >= set(targets) != set()

    text = "".join(path.read_text() for path in Path("out").glob("*.md"))
    assert not re.search(r"(?i)paper|publish|reproduc|verdict|claim|(table|figure) \d", text)
    ranking = pd.read_csv(next(Path("out/tables").glob("ranking-*.csv")))
    assert list(ranking["Recall@20"]) == [0.33, 0.32, 0.31, 0.3, 0.2, 0.2]
    assert re.findall("^## (.{7})", Path("out/report.md").read_text(), re.M)[0] == "Ranking"
    linked = set(re.findall(r"\]\((figures/.*?)\.png\)", text))
    assert len(linked) == 6
    assert all(
        Path(f"out/{n}.{kind}").stat().st_size > 5000 for n in linked for kind in ("png", "pdf")
    )
    assert sorted(path.name for path in Path().iterdir()) == ["out", "results"]


@pytest.mark.parametrize(
    ("added", "cites_papers", "expected"),
    [
        (None, None, "tally"),
        (None, False, "ranking-diginetica"),
        ("plugin", None, "ranking-yoochoose"),
        ("log", None, "ranking-shop"),
        ("log", True, "tally"),
    ],
)
def test_a_users_runs_lead_unless_the_papers_are_requested(added, cites_papers, expected):
    values, shop = [0.3] * 3, make_dataset_info("shop", origin="imported")
    records = {
        None: [],
        "plugin": [make_plugin_record("mine", values, info=make_dataset_info("yoochoose"))],
        "log": [make_synthetic_record("ewc", values, info=shop)],
    }[added]
    pages = build_report([make_synthetic_record("ewc", values), *records], None, cites_papers)
    assert pages[0].blocks[0].name == expected
    assert ("not-run" in [page.name for page in pages]) == (expected == "tally")


def test_a_users_ranking_covers_every_method_over_the_updates_that_they_share():
    info = make_dataset_info("shop", origin="imported")
    values = {"ewc": [0.9, 0.2, 0.9], "popularity": [0.1, 0.3], "ader": [0.9]}
    pages = build_report([make_synthetic_record(m, v, info=info) for m, v in values.items()])
    frame = pages[0].blocks[0].to_frame().fillna(-1)
    assert list(frame["Method"]) == ["Popularity", "EWC", "ADER"]
    assert list(frame["Recall@20"]) == [0.3, 0.2, -1]
    assert get_tables(pages)["ranking-shop"].to_frame()["Recall@20"][0] == pytest.approx(0.55)


def test_a_users_ranking_leaves_out_the_reference_ablations():
    shipped = [make_synthetic_record("sa-caisr", [0.3] * 3, fisher=each) for each in (True, False)]
    records = [
        make_plugin_record("mine", [0.4] * 3),
        *(replace(r, is_reference=True) for r in shipped),
    ]
    assert get_column(build_report(records)[0].blocks[0], "Method") == [
        "mine",
        "SA-CAISR (reference)",
    ]


def test_the_overview_is_short_and_the_papers_data_comes_first(reference_pages):
    overview = reference_pages[0]
    assert [type(block) for block in overview.blocks[:3]] == [Table, Table, Figure]
    assert len(format_markdown_page(overview, reference_pages).splitlines()) <= 150
    datasets = [page.title for page in reference_pages if page.category == "Datasets"]
    assert datasets[:2] == ["diginetica", "yoochoose"]
    table1 = get_tables([overview])["table1"].to_frame()
    assert list(table1["Users"]) == list(table1["Users published"])


def test_each_verdict_has_a_label_that_is_tallied_and_links_to_a_block(reference_pages):
    anchors = {(page.name, format_anchor(b)) for page in reference_pages for b in page.blocks}
    tally, *tables = get_tables(reference_pages[:1]).values()
    tables = [table for table in tables if table.name.startswith("verdicts")]
    assert tally.header[1:] == LABELS
    for (_, *counts), table in zip(tally.rows, tables, strict=True):
        rows = list(dict.fromkeys(tuple(row[:3]) for row in table.rows))
        assert all(label in LABELS and label.link in anchors for *_, label in rows)
        # A row of claims that have not run starts with their number.
        missing = [claim.split(" ", 2) for claim, _, label in rows if label == "not run"]
        assert len({reason for *_, reason in missing}) == len(missing)
        expected = [sum(row[2] == label for row in rows) for label in LABELS[:3]]
        assert [c.value for c in counts] == [*expected, sum(int(n) for n, *_ in missing)]


def test_a_csv_has_the_mean_spread_p_value_and_published_value_in_columns():
    records = make_seed_records("ader", [0.4] * 3, 0.01) + make_seed_records("ewc", [0.3] * 3, 0.02)
    frame = get_tables(build_report(records))["table2-diginetica"].to_frame().set_index("Method")
    columns = [f"Recall@20{suffix}" for suffix in ("", " std", " published")]
    assert list(frame.loc["EWC", columns]) == pytest.approx([0.3, 0.02, 0.3807])
    assert frame["Recall@20 p_value"].notna().sum() == 1 > frame.loc["EWC", "Recall@20 p_value"] > 0
    assert frame.loc["Retrain"].drop("Table").isna().all()


def test_no_committed_csv_has_a_formatted_number():
    for path in (ROOT / "reports/tables").glob("*.csv"):
        frame = pd.read_csv(path).drop(columns=["Seeds", "Stage"], errors="ignore")
        for title, column in frame.select_dtypes(exclude="number").items():
            assert not column.str.fullmatch(r"[-+<>\d.,% ±†]+|\(published\)").any(), (path, title)


def test_table_1_of_other_data_is_read_from_the_cache_if_that_has_the_same_events():
    info = store_events(make_random_events()).info
    table = build_block(build_recorded_table1, make_synthetic_record("ewc", [0.3] * 2, info=info))
    assert [cell.value for cell in get_column(table, "Events")[:-1]] == info.stage_events
    store_events(make_random_events(stages=5))
    (group,) = build_groups([make_synthetic_record("ewc", [0.3] * 2, info=info)])
    assert build_recorded_table1(group) == []


@pytest.mark.parametrize("name", ["demo", "diginetica", "yoochoose"])
def test_the_packaged_statistics_are_current(name, load_dataset):
    expected = compute_stage_statistics(load_dataset(name))
    packaged = pd.read_csv(ROOT / f"results/statistics/{name}.csv").drop(columns="origin")
    assert packaged.to_dict("list") == expected.to_dict("list")


def test_an_interactive_chart_has_the_mean_in_a_band_that_hides_with_it():
    figure = build_block(build_stage_figure, *make_seed_records("ewc", [0.5, 0.3], 0.01))
    band, line = build_plot(figure.charts[0][0], figure)["data"]
    assert (line["x"], line["y"]) == ([0, 1], pytest.approx([0.5, 0.3]))
    assert band["y"] == pytest.approx([0.49, 0.29, 0.31, 0.51])
    assert band["legendgroup"] == line["legendgroup"] == "EWC"


def test_up_to_ten_methods_without_a_fixed_style_differ_in_colour_and_marker_within_a_figure():
    keys = [*(f"plugin-{index}" for index in range(9)), "replay"]
    charts = [create_chart([(key, 0, 0.5)], {key: key}, xlabel="x", ylabel="y") for key in keys]
    figure = Figure("name", "title", [], [charts[:5], charts[5:]])
    styles = assign_styles(figure)
    assert len({s["color"] for s in styles.values()}) == 10
    assert len({s["marker"] for s in styles.values()}) == 10
    assert styles["replay"] == assign_styles(Figure("name", "title", [], [charts[-1:]]))["replay"]
    traces = [build_plot(chart, figure)["data"][0] for chart in charts]
    assert [t["line"]["color"] for t in traces] == [to_hex(styles[key]["color"]) for key in keys]


def test_among_many_methods_the_optional_baselines_get_a_row_of_distinct_lines():
    methods = TABLE2_METHODS + OPTIONAL_BASELINES
    records = [r for each in methods for r in make_seed_records(each.name, [0.3] * 3, 0.01)]
    figure = build_block(build_stage_figure, *records)
    (first, _), (second, _) = figure.charts
    assert [*first.style_keys.values()] == [each.name for each in TABLE2_METHODS]
    assert [*second.style_keys.values()] == ["finetune", *(e.name for e in OPTIONAL_BASELINES)]
    styles = [assign_styles(figure)[key] for key in second.style_keys.values()]
    assert len({s["marker"] for s in styles}) == len({s["color"] for s in styles}) == len(styles)
    (headline,) = (b for b in build_report(records)[0].blocks if isinstance(b, Figure))
    assert [chart.style_keys for (chart,) in headline.charts] == [
        first.style_keys,
        second.style_keys,
    ]


@pytest.mark.parametrize(
    ("finished_count", "reference_count", "expected_recalls"),
    [
        (3, 0, ["0.3500"] * 3 + ["not run"]),
        (2, 0, ["0.3000"] * 4),
        (3, 2, ["0.3000"] * 4),
    ],
)
def test_the_overview_covers_every_update_if_most_runs_have_finished(
    finished_count, reference_count, expected_recalls
):
    records = [
        replace(
            make_synthetic_record(method, [0.9, 0.3, 0.4][: 3 if index < finished_count else 2]),
            is_reference=index < reference_count,
        )
        for index, method in enumerate(["scratch", "finetune", "ewc", "ader"])
    ]
    table = get_tables(build_report(records))["headline"]
    assert format_column(table, "Recall@20") == expected_recalls
    assert ("Recall@20 published" in table.header) == ("not run" in expected_recalls)


def test_the_same_records_give_the_same_bytes():
    figure = build_block(build_stage_figure, *make_seed_records("ewc", [0.3] * 3, 0.01))
    assert render_figure(figure) == render_figure(figure)


def test_the_command_offers_the_targets_of_the_experiments():
    targets = {artifact.target for artifact in ARTIFACTS if artifact.target}
    assert set(get_args(TargetName)) == targets | {"table1", "all"}


def test_planning_runs_imports_no_plotting_library():
    code = "import sys, isrbench.bench.experiments.reproduce; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_committed_report_is_that_of_the_committed_records(reference_pages):
    tables = list(get_tables(reference_pages).values())
    write_pages([replace(reference_pages[0], blocks=tables)], Path())
    fresh = {path.name: path.read_text() for path in Path("tables").iterdir()}
    fresh |= {f"{p.name}.md": format_markdown_page(p, reference_pages) for p in reference_pages}
    paths = [*(ROOT / "reports").glob("*.md"), *(ROOT / "reports/tables").iterdir()]
    assert fresh == {path.name: path.read_text() for path in paths}, "run: nox -s figures"
