"""Table 3 and the figure of accuracy against cost."""

import json
from dataclasses import replace

import pytest
from records import (
    VALUES,
    build_block,
    format_column,
    get_column,
    get_notes,
    make_dataset_info,
    make_synthetic_record,
    replace_stage_fields,
    set_other_threads,
)

from isrbench.bench.analysis.comparison import summarize_groups
from isrbench.bench.analysis.published import STEP_COSTS_PATH, load_published
from isrbench.bench.experiments.diagnostics import build_cost_figure
from isrbench.bench.experiments.registry import build_groups
from isrbench.bench.experiments.sa_caisr.cost import build_overall_table3, build_table3
from isrbench.bench.experiments.sa_caisr.design import BASELINES
from isrbench.bench.rendering.plots import draw_figure
from isrbench.datasets.declarations import PAPER_DATASETS


def get_plotted_costs(figure):
    data = figure.charts[0][0].data
    return list(zip(data.label, data.x, strict=True))


def build_changes(*records):
    """Table 3's second table, with SA-CAISR's changes."""
    return build_block(lambda group: build_table3(group)[1:], *records)


def make_timed_record(method, minutes, seed=0, **environment):
    record = make_synthetic_record(method, VALUES, seed, minutes=minutes, max_epochs=1)
    return replace_stage_fields(record, "environment", **environment)


def test_time_is_summed_memory_is_the_peak_and_deltas_are_sa_caisrs():
    records = (
        make_synthetic_record("finetune", VALUES),
        make_synthetic_record("sa-caisr", [0.9, 0.2, 0.85]),
    )
    table = build_block(build_table3, *records)
    assert format_column(table, "Time (min)")[:3] == ["7.00", "34.00", "-27.00"]
    assert format_column(table, "Peak RAM (MB)")[:3] == ["400", "1,475", "-1,075"]
    assert not [title for title in table.header if "Δ" in title]
    ((label, *changes),) = build_changes(*records).rows
    assert label == "SA-CAISR against Finetune"
    assert [cell.value for cell in changes] == pytest.approx([0.5, 1.125, 0.5])


def test_times_from_different_hardware_are_flagged_and_modelled():
    records = make_timed_record("finetune", 1), make_timed_record("sa-caisr", 1, threads=16)
    table = build_block(
        build_table3, *(replace_stage_fields(r, "training", steps=3000) for r in records)
    )
    step_seconds = json.loads(STEP_COSTS_PATH.read_text())["seconds"]["diginetica"]["finetune"]
    assert len(get_notes(table)["machines"]) == 2
    assert get_column(build_changes(*records), "ΔTime")[0] == "not comparable"
    assert get_column(table, "Modelled (min)")[0].value == pytest.approx(100 * step_seconds)


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": "other"},
        {"cpu": "other"},
        {"threads": 16},
        {"versions": {"torch": "other"}},
    ],
)
def test_only_a_row_from_other_hardware_loses_its_comparisons(change):
    records = [
        make_timed_record(name, n) for n, name in enumerate(["finetune", "ader", "sa-caisr"], 1)
    ]
    records[1] = replace_stage_fields(records[1], "environment", 2, **change)
    table = build_block(build_table3, *records)
    assert get_column(table, "Machine") == ["M1", "M1 + M2", "M1"]
    first, both, _ = table.to_frame()["Machine"]
    assert get_notes(table)["machines"] == [
        f"M1 is {first}",
        f"M2 is {both.removeprefix(f'{first} + ')}",
    ]
    changes = build_changes(*records)
    assert format_column(changes, "ΔTime") == ["+200.0%", "not comparable"]
    assert format_column(changes, "ΔRAM") == ["+0.0%", "not comparable"]
    assert format_column(changes, "ΔRecall@20") == ["+0.0%", "+0.0%"]
    figure = build_block(build_cost_figure, *records)
    assert get_plotted_costs(figure) == [("Finetune", 2), ("SA-CAISR", 6)]
    assert get_notes(figure)["other-setup"] == ["ADER"]


@pytest.mark.parametrize(("shared_gpu", "minutes"), [(True, [20, 60]), (False, [2, 4])])
def test_costs_come_from_one_device_while_accuracy_pools_all_seeds(shared_gpu, minutes):
    records = [make_timed_record("ader", 10), make_timed_record("sa-caisr", 30)]
    for seed in (1, 2):
        for name, gpu_minutes in (("ader", 1), ("sa-caisr", 2)):
            records.append(
                make_timed_record(name, gpu_minutes, seed, gpu="H100", shared_gpu=shared_gpu)
            )
    table, summary = build_block(build_table3, *records), summarize_groups(build_groups(records))
    assert (
        [cell.value for cell in get_column(table, "Time (min)")] == list(summary.minutes) == minutes
    )
    assert get_column(build_changes(*records), "ΔTime")[0].value == pytest.approx(
        minutes[1] / minutes[0] - 1
    )
    assert format_column(table, "Recall@20") == ["0.3500 ±0.0000"] * 2
    assert list(summary.seeds) == [3, 3]
    assert len(get_notes(table)["cost-seeds"]) == 2
    assert {x for _, x in get_plotted_costs(build_block(build_cost_figure, *records))} == set(
        minutes
    )


def test_a_run_that_changed_device_has_no_time_or_memory():
    record = replace_stage_fields(make_timed_record("ader", 1), "environment", 2, gpu="H100")
    table = build_block(build_table3, record)
    assert format_column(table, "Time (min)") == format_column(table, "Peak RAM (MB)") == [""]


@pytest.mark.parametrize(
    ("environment", "cpu_seconds", "is_contended"),
    [
        ({}, 59, False),
        ({}, 40, True),
        ({"gpu": "H100"}, 50, False),
        ({"gpu": "H100", "shared_gpu": True}, 60, True),
    ],
)
def test_a_time_that_other_work_inflated_is_flagged_and_not_compared(
    environment, cpu_seconds, is_contended
):
    ewc, sa_caisr = (make_timed_record(name, 1, **environment) for name in ("ewc", "sa-caisr"))
    records = replace_stage_fields(ewc, "cost", cpu_seconds=cpu_seconds), sa_caisr
    table, changes = build_block(build_table3, *records), build_changes(*records)
    assert ("EWC" in get_notes(table).get("contended", [])) == is_contended
    assert format_column(changes, "ΔTime")[0] == ("not comparable" if is_contended else "+0.0%")
    assert format_column(changes, "ΔRAM")[0] == "+0.0%"


def test_the_published_deltas_are_ratios_of_sums_except_aders_time():
    cells = load_published("sa-caisr-table2") | load_published("sa-caisr-table3")
    records = [
        make_synthetic_record(
            method,
            [cells[data, method, "recall@20"]] * 3,
            info=make_dataset_info(data),
            minutes=cells[data, method, "minutes"],
            ram=cells[data, method, "memory_mb"],
        )
        for data in PAPER_DATASETS
        for method in [*BASELINES[1:], "sa-caisr"]
    ]
    rows = build_overall_table3(build_groups(records))[0].rows
    pairs = [
        (label, str(cell), cell.published_texts[0])
        for label, *cells in rows
        for cell in cells
        if cell.published_texts[0]
    ]
    assert len(pairs) == 15
    assert [pair for pair in pairs if pair[1] != pair[2]] == [
        ("SA-CAISR against ADER", "-54.4%", "-46.9%")
    ]


def test_the_variants_of_a_method_have_different_markers():
    records = (
        make_synthetic_record("sa-caisr", VALUES),
        make_synthetic_record("sa-caisr", VALUES, beta2=0.999),
    )
    first, second = draw_figure(build_block(build_cost_figure, *records)).axes[0].get_lines()
    assert first.get_fillstyle() != second.get_fillstyle()


def test_methods_split_evenly_between_machines_are_all_plotted_by_steps():
    records = [
        make_synthetic_record(name, VALUES) for name in ("finetune", "ewc", "ader", "sa-caisr")
    ]
    figure = build_block(build_cost_figure, *records[:2], *map(set_other_threads, records[2:]))
    assert (len(get_plotted_costs(figure)), "steps-for-time" in get_notes(figure)) == (4, True)


def test_runs_on_a_shared_gpu_do_not_outvote_the_valid_times():
    shared = {"gpu": "H100", "shared_gpu": True}
    records = [make_timed_record(name, 1, **shared) for name in ("scratch", "retrain", "linrec")]
    records += [make_timed_record(name, 2) for name in ("finetune", "ewc")]
    assert get_plotted_costs(build_block(build_cost_figure, *records)) == [
        ("Finetune", 4),
        ("EWC", 4),
    ]
    charts = build_block(build_cost_figure, *records[:4]).charts[0]
    assert [chart.options["xlabel"] for chart in charts] == ["Steps", "State (MB)"]


def test_the_figure_compares_no_times_at_different_precisions():
    precisions = {"finetune": "bfloat16", "ewc": "bfloat16", "popularity": None, "ader": "float32"}
    records = [
        replace_stage_fields(make_synthetic_record(name, VALUES), "training", precision=p)
        for name, p in precisions.items()
    ]
    figure = build_block(build_cost_figure, *records)
    assert (len(get_plotted_costs(figure)), get_notes(figure)["other-setup"]) == (3, ["ADER"])


def test_reference_rows_never_displace_a_users_run_from_the_figure():
    shipped = [
        replace(make_synthetic_record(name, VALUES), is_reference=True)
        for name in ("finetune", "ewc")
    ]
    figure = build_block(
        build_cost_figure, *shipped, set_other_threads(make_synthetic_record("ader", VALUES))
    )
    assert (len(get_plotted_costs(figure)), "steps-for-time" in get_notes(figure)) == (3, True)
