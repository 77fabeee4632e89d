"""Grids of settings: their runs, their export columns and their figures."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run_command, save_examples
from records import (
    build_block,
    get_notes,
    make_dataset_info,
    make_probed_records,
    make_seed_records,
    make_synthetic_record,
    replace_header,
)

from isrbench.bench import api
from isrbench.bench.cli.options import parse_grid
from isrbench.bench.experiments.registry import build_groups
from isrbench.bench.experiments.report import build_report
from isrbench.bench.experiments.robustness.artifacts import build_paper_figures
from isrbench.bench.experiments.sa_caisr.figures import build_figure3
from isrbench.bench.experiments.sweeps import build_sweep_figures
from isrbench.bench.matrix import add_grid, build_matrix, read_settings
from isrbench.bench.rendering.interactive import build_plot
from isrbench.bench.rendering.plots import draw_figure, iterate_series
from isrbench.bench.storage.export import build_stage_frame
from isrbench.datasets.errors import InputError


def list_runs(methods, grid, assignments=(), file=None, seeds=(0,)):
    settings = read_settings(file, assignments, parse_grid(grid.split()))
    return build_matrix(["small"], methods, seeds, settings).runs


def get_lines(chart):
    """By label, the mean at each x."""
    return {
        label: dict(zip(points.x, points.y.round(6), strict=True))
        for label, points, *_ in iterate_series(chart)
    }


def test_each_method_runs_the_product_of_its_keys_over_the_seeds(small_dataset):
    grid = "dropout=0.1,0.2,0.20 ewc.strength=1,2,3"
    runs = list_runs(["ewc", "finetune", "popularity"], grid, seeds=[0, 1])
    expected = [("ewc", {"dropout": d, "strength": s}) for d in (0.1, 0.2) for s in (1, 2, 3)]
    expected += [("finetune", {"dropout": 0.1}), ("finetune", {"dropout": 0.2}), ("popularity", {})]
    assert [(run.method.name, run.changes, run.seed) for run in runs] == [
        (*run, seed) for run in expected for seed in (0, 1)
    ]
    assert runs[0].id == list_runs(["ewc"], "", ["dropout=0.1", "strength=1"])[0].id


def test_a_grid_overrides_a_file_but_not_a_flag_for_one_method(small_dataset):
    Path("settings.toml").write_text("[ewc]\ndropout = 0.5")
    runs = list_runs(["ewc", "ader"], "dropout=0.1,0.2", ["ader.dropout=0"], Path("settings.toml"))
    assert [run.settings.dropout for run in runs] == [0.1, 0.2, 0]


def test_a_grid_takes_backbones_and_schedules(small_dataset):
    save_examples("tutorials/method.md")
    runs = list_runs(["finetune"], "backbone=sasrec,pooling.py:Pooling update_every=1,2")
    assert [(bool(run.backbone_source), run.schedule.interval) for run in runs] == [
        (False, 1), (False, 2), (True, 1), (True, 2)
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("dropout", "--grid takes"),
        ("dropout=", "--grid dropout is empty"),
        ("dropout=0.1 dropout=0.2", "dropout twice"),
        ("width=8,16", "both --set and --grid"),
        ("dropuot=0.1,0.2", "No method in this run has a setting 'dropuot'"),
        ("ewc.dropout=0.1,0.2", "ewc is not among the methods"),
        ("dropout=0.1,1.5", "finetune.dropout=1.5"),
        (
            " ".join(
                f"{k}=1,2,3,4,5,6" for k in ("blocks", "patience", "max_epochs", "batch_size")
            ),
            "1,296 combinations.*1,000",
        ),
    ],
)
def test_an_invalid_grid_is_refused_before_any_dataset_is_read(grid, message):
    with pytest.raises(InputError, match=message):
        list_runs(["finetune"], grid, ["width=8"])


@pytest.mark.parametrize("grid", [{"decay": 0.5}, {"decay": "0.1,0.5"}, {"decay": []}, ["decay=1"]])
def test_the_api_needs_a_list_for_each_key(grid):
    with pytest.raises(InputError, match="grid"):
        api.run("small", "popularity", grid=grid)


def test_the_api_takes_nested_keys_ranges_and_arrays(small_dataset):
    grid = {"ewc": {"patience": range(1, 3)}, "width": np.array([8, 16])}
    runs = build_matrix(["small"], ["ewc"], [0], add_grid({"ewc.width": 4}, grid)).runs
    assert [(r.settings.width, r.settings.patience) for r in runs] == [
        (8, 1),
        (8, 2),
        (16, 1),
        (16, 2),
    ]


def test_the_command_and_the_api_share_the_runs_of_a_grid(small_dataset):
    command = "run --dataset small --method popularity --grid decay=0.25,0.75 --stages 1 --jobs 1"
    result = run_command(command)
    assert "decay=0.25" in result.stdout and "decay=0.75" in result.stdout
    rows = api.run("small", "popularity", grid={"decay": [0.25, 0.75]}, stages=1)
    assert sorted(rows.decay) == sorted(api.load().decay) == [0.25, 0.25, 0.75, 0.75]


def test_export_has_a_column_for_each_changed_setting_with_the_defaults_filled_in():
    old = make_synthetic_record("finetune", [0.1])
    settings = {key: value for key, value in old.header.settings.items() if key != "backbone"}
    records = [
        replace_header(old, settings=settings),
        make_synthetic_record("finetune", [0.1], dropout=0.2, backbone="gru4rec", update_every=2),
        make_synthetic_record("sa-caisr", [0.1], precision="float64", fisher=False),
        replace_header(make_synthetic_record("popularity", [0.1]), changes={"sizes": [1, 2]}),
    ]
    frame = pd.read_parquet(io.BytesIO(build_stage_frame(records).to_parquet()))
    assert frame.iloc[:, -6:].astype(object).fillna("").to_dict("list") == {
        "backbone": ["sasrec", "gru4rec", "sasrec", ""],
        "dropout": [0.082, 0.2, 0.3, ""],
        "fisher": ["", "", False, ""],
        "setting_precision": ["auto", "auto", "float64", ""],
        "sizes": ["", "", "", "[1, 2]"],
        "update_every": [1, 2, 1, 1],
    }


def test_a_report_plots_each_varied_setting_with_the_spread_over_seeds():
    info = make_dataset_info("shop", origin="imported")
    records = [
        record
        for dropout in (0.082, 0.2)
        for width in (8, 150)
        for record in make_seed_records(
            "finetune",
            [dropout + width / 1000] * 3,
            0.01,
            info=info,
            dropout=dropout,
            width=width,
            patience=1,
        )
    ]
    records.append(make_synthetic_record("ewc", [0.9] * 3, info=info, width=16))
    blocks = [block for page in build_report(records) for block in page.blocks]
    by_dropout, by_width = (block.charts[0][1] for block in blocks if "sweep" in block.name)
    assert get_lines(by_dropout) == {
        "Finetune": {0.082: 0.232, 0.2: 0.35},
        "Finetune (width=8)": {0.082: 0.09, 0.2: 0.208},
    }
    assert get_lines(by_width)["Finetune (dropout=0.2)"] == {8: 0.208, 150: 0.35}
    assert (by_dropout.options["xscale"], by_width.options["xscale"]) == ("linear", "log")
    _, points, *_ = next(iterate_series(by_dropout))
    assert list(points.high - points.low) == pytest.approx([0.02, 0.02])


def test_validation_is_not_plotted_against_a_setting_that_changes_its_cases():
    records = [
        make_synthetic_record("window", [0.1] * 3, dropout=dropout, window=window)
        for dropout in (0.1, 0.2)
        for window in (1, 2)
    ]
    for record in records[1::2]:
        record.stages[2] = record.stages[2].model_copy(update={"train_cases": 10**6})
    figures = build_sweep_figures(build_groups(records)[0])
    assert [[chart.options["ylabel"] for chart in each.charts[0]] for each in figures] == [
        ["Validation", "Recall@20", "MRR@20"],
        ["Recall@20", "MRR@20"],
    ]


def test_a_setting_that_is_no_number_gets_a_categorical_axis():
    first, second = (make_synthetic_record("finetune", [value] * 3) for value in (0.1, 0.2))
    figure = build_block(
        build_sweep_figures, first, replace_header(second, changes={"backbone": "<b>"})
    )
    labels = draw_figure(figure).axes[1].get_xticklabels()
    assert [label.get_text() for label in labels] == ["<b>", "sasrec"]
    plot = build_plot(figure.charts[0][1], figure)
    assert (plot["data"][0]["x"], plot["data"][0]["y"]) == (["&lt;b&gt;", "sasrec"], [0.2, 0.1])


def test_a_figure_has_at_most_eight_lines_and_no_reference_record():
    records = [
        make_synthetic_record("ewc", [0.1] * 3, blocks=b, width=w)
        for b in (1, 2)
        for w in range(2, 12)
    ]
    figure = build_block(build_sweep_figures, *records)
    assert (len(get_lines(figure.charts[0][0])), "omitted-lines" in get_notes(figure)) == (8, True)
    (group,) = build_groups(replace(record, is_reference=True) for record in records)
    assert build_sweep_figures(group) == []


def test_figure_3_has_any_number_of_negatives_over_the_updates_that_its_runs_share():
    values = {16: [0.9, 0.1, 0.9], 48: [0.9, 0.2], 128: [0.9, 0.3, 0.9]}
    records = [make_synthetic_record("sa-caisr", each, top_k=k) for k, each in values.items()]
    figure = build_block(
        build_figure3, *records, make_synthetic_record("sa-caisr", [0.5] * 3, fisher=False)
    )
    assert get_lines(figure.charts[1][1]) == {"SA-CAISR": {16: 0.1, 48: 0.2, 128: 0.3}}
    assert figure.name == "figure3-diginetica-first-1"
    assert get_notes(figure)["not-run"] == ["k = 32", "k = 64", "k = 255"]
    assert build_sweep_figures(build_groups(records)[0]) == []


def test_the_sweep_over_positives_has_as_many_negatives():
    records = make_probed_records("sasrec", 0.1) + make_probed_records("sasrec-mp", 0.3)
    records += make_probed_records("sasrec-mp", 0.5, positives=10, negatives=10)
    records += make_probed_records("sasrec-mp", 0.9, positives=10)
    figure = build_paper_figures(build_groups(records)[0])[-1]
    assert get_lines(figure.charts[0][1]) == {
        "SASRec Base": {1: 0.1},
        "SASRec MP": {3: 0.3, 10: 0.5},
    }
