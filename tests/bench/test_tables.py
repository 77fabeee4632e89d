"""The accuracy tables: their cells, marks, scope and notes."""

import shlex

import pytest
from records import (
    VALUES,
    build_block,
    format_column,
    get_column,
    get_notes,
    get_tables,
    make_dataset_info,
    make_probed_records,
    make_seed_records,
    make_study_record,
    make_synthetic_record,
    replace_header,
    replace_stage_fields,
    set_other_threads,
)

from isrbench.bench.analysis.measures import compute_backward_transfer, compute_retention
from isrbench.bench.analysis.published import load_published
from isrbench.bench.experiments.diagnostics import build_forgetting_blocks, build_stage_figure
from isrbench.bench.experiments.provenance import build_provenance_tables
from isrbench.bench.experiments.registry import ARTIFACTS, build_groups
from isrbench.bench.experiments.report import build_report
from isrbench.bench.experiments.robustness.artifacts import build_accuracy_tables
from isrbench.bench.experiments.sa_caisr.accuracy import build_table2
from isrbench.bench.experiments.sa_caisr.cost import build_table3
from isrbench.bench.experiments.sa_caisr.design import BASELINES, COMPONENTS
from isrbench.bench.storage.format import Tuning

build_table4 = next(artifact.build for artifact in ARTIFACTS if artifact.target == "table4")


def make_imported_records(means, seed_step=0.0001):
    options = {"info": make_dataset_info(origin="imported"), "noise": 0.02}
    return [
        r
        for m, mean in means.items()
        for r in make_seed_records(m, [mean] * 3, seed_step, **options)
    ]


def test_a_complete_run_stands_beside_the_published_value():
    first, second = (
        make_synthetic_record("finetune", VALUES),
        make_synthetic_record("finetune", [0.9, 0.4, 0.5], seed=1),
    )
    table = build_block(
        build_table2, first, replace_stage_fields(second, "environment", gpu="H100")
    )
    assert format_column(table, "Recall@20") == ["0.4000 ±0.0707", "0.3941", "+0.0059"]
    assert (table.name, get_notes(table)["protocol"]) == ("table2-diginetica", ["incremental"])


def test_best_second_improvement_and_significance():
    records = make_imported_records(
        {"finetune": 0.3, "ader": 0.4, "sa-caisr": 0.399, "popularity": 0.6}
    )
    table = build_block(build_table2, *records)
    finetune, ader, sa_caisr, popularity, improvement = get_column(table, "Recall@20")
    cells = [(cell.rank, cell.is_significant) for cell in (finetune, ader, sa_caisr, popularity)]
    assert cells == [(3, True), (1, False), (2, False), (0, True)]
    assert (str(finetune), improvement.value) == ("0.3000 ±0.0001†", pytest.approx(-0.0025))
    assert not get_notes(table).keys() & {"borrowed-variance", "no-variance", "add-seeds"}


def test_seed_noise_removes_a_mark_that_user_noise_alone_would_give():
    for seed_step, is_significant in [(0.0001, True), (0.05, False)]:
        table = build_block(
            build_table2, *make_imported_records({"finetune": 0.3, "ader": 0.4}, seed_step)
        )
        assert get_column(table, "Recall@20")[0].is_significant == is_significant


def test_one_seed_gives_no_mark_but_the_command_that_adds_seeds():
    info = make_dataset_info("my shop", origin="imported")
    records = [
        make_synthetic_record("finetune", [0.1, 0.1], info=info),
        make_synthetic_record("popularity", [0.5, 0.5], info=info),
        make_synthetic_record("sa-caisr", [0.9, 0.9], info=info, width=8, fisher=False),
    ]
    table = build_block(build_table2, *records)
    assert "†" not in "".join(format_column(table, "Recall@20"))
    notes = get_notes(table)
    assert ("test" in notes, notes["no-variance"]) == (
        False,
        ["Finetune", "SA-CAISR", "Popularity"],
    )
    start, options = (
        ["isrbench", "run", "--dataset", "my shop", "--method"],
        ["--seeds", "0,1,2", "--stages", "1"],
    )
    assert [shlex.split(command) for command in notes["add-seeds"]] == [
        [*start, "finetune,popularity", *options],
        [*start, "sa-caisr", *options, "--set", "fisher=false", "--set", "width=8"],
    ]


def test_a_built_in_method_borrows_a_variance_and_a_users_method_does_not():
    info = make_dataset_info(origin="imported")
    ewc, plugin = (make_synthetic_record("ewc", [0.1] * 3, info=info) for _ in range(2))
    plugin = replace_header(plugin, method="mine", label="Mine", source="digest")
    table = build_block(build_table2, *make_imported_records({"ader": 0.4}), ewc, plugin)
    assert format_column(table, "Recall@20") == ["0.1000†", "0.4000 ±0.0001", "0.1000"]
    assert (get_notes(table)["borrowed-variance"], get_notes(table)["no-variance"]) == (
        ["EWC"],
        ["Mine"],
    )


@pytest.mark.parametrize(
    ("options", "updates", "suffix", "note_id"),
    [
        ({}, 1, "-first-1", "protocol"),
        ({"values": VALUES[:2]}, None, "-first-1", "protocol"),
        ({"values": VALUES[:2]}, 2, "", "protocol"),
        ({"info": {"origin": "synthetic"}}, None, "", "synthetic"),
        ({"info": {"origin": "imported"}}, None, "", "imported"),
        ({"info": {"stage_events": [9] * 4}}, None, "", "table1-distance"),
        ({"max_epochs": 1}, None, "", "settings"),
        ({"fisher": False}, None, "", "settings"),
    ],
)
def test_no_other_run_gets_a_published_row(options, updates, suffix, note_id):
    options = {"values": VALUES} | options | {"info": make_dataset_info(**options.get("info", {}))}
    for build in (build_table2, build_table3):
        table = build_block(build, make_synthetic_record("sa-caisr", **options), updates=updates)
        assert len(table.text_rows) == 1
        assert table.name.endswith(f"diginetica{suffix}")
        assert ("PARTIAL" in table.title) == bool(suffix)
        assert (get_column(table, "Recall@20") == ["not run"]) == (updates == 2)
        assert note_id in get_notes(table)


def test_a_row_that_trained_at_another_precision_is_named():
    ewc, popularity, ader = (
        replace_stage_fields(make_synthetic_record(name, VALUES), "training", precision=precision)
        for name, precision in [("ewc", "bfloat16"), ("popularity", None), ("ader", "bfloat16")]
    )
    assert "precision" not in get_notes(build_block(build_table2, ewc, popularity, ader))
    mixed = replace_stage_fields(ader, "training", 2, precision="float32")
    assert get_notes(build_block(build_table2, ewc, popularity, mixed))["precision"] == [
        "ADER (bfloat16 and float32)"
    ]


def test_an_ablation_covers_the_updates_that_its_rows_share_and_stays_out_of_table_2():
    records = (
        make_synthetic_record("sa-caisr", VALUES),
        make_synthetic_record("sa-caisr", [0.9, 0.2], fisher=False),
    )
    table = build_block(build_table4, *records)
    assert (
        table.name
        == build_block(build_table4, *records, updates=1).name
        == "table4-diginetica-first-1"
    )
    assert format_column(table, "Recall@20") == ["not run", "0.2000", "not run", "0.3000"]
    assert get_column(build_block(build_table2, *records), "Method") == [
        "SA-CAISR",
        "(published)",
        "(difference)",
    ]


def test_a_short_seed_shortens_no_table_and_counts_nowhere():
    records = [
        make_synthetic_record("sa-caisr", values, seed, fisher=fisher)
        for fisher in (True, False)
        for seed, values in enumerate([[0.1, 0.1], VALUES])
    ]
    tables = get_tables(build_report(records))
    assert not [name for name in tables if "first" in name]
    table2, table4 = tables["table2-diginetica"], tables["table4-diginetica"]
    assert format_column(table4, "Recall@20")[1] == "0.3500"
    assert get_notes(table4)["unfinished-seeds"] == ["InfoNCE seed 0", "Fisher + InfoNCE seed 0"]
    assert get_notes(table2)["base"] == ["SA-CAISR 0.9000"]


def test_additional_baselines_are_tested_against_a_single_method():
    table = build_block(
        build_table2, *make_imported_records({"finetune": 0.3, "blend": 0.4, "cooccurrence": 0.3})
    )
    finetune, *others = get_column(table, "Recall@20")
    assert [(cell.rank, cell.is_significant) for cell in (finetune, *others)] == [
        (0, False),
        (0, False),
        (0, True),
    ]
    assert get_notes(table)["reference-row"] == ["Finetune"]


def test_protocols_and_dataset_versions_share_no_group_and_old_revisions_are_dropped():
    record = make_synthetic_record("finetune", VALUES)
    others = [
        make_study_record("sasrec", make_dataset_info()),
        replace_header(record, dataset=make_dataset_info(content_hash="x")),
    ]
    assert [len(group.results) for group in build_groups([record, *others])] == [1, 1, 1]
    newer = replace_header(make_synthetic_record("finetune", [0.5] * 3), revision=99)
    assert format_column(build_block(build_table2, newer, record), "Recall@20")[0] == "0.5000"


def make_tuned_records(updates, dataset="diginetica"):
    tuning = Tuning(dataset=dataset, trials=5, updates=updates, seed=0, values={"dropout": 0.1})
    tuned = replace_header(make_synthetic_record("ewc", [0.9, 0.8, 0.2], dropout=0.1), tuned=tuning)
    return make_synthetic_record("finetune", VALUES, max_epochs=9), tuned


@pytest.mark.parametrize(
    ("tuning", "expected", "overlap"),
    [
        ((1,), ["0.3500", "0.5000"], None),
        ((2,), ["0.4000", "0.2000"], ["1"]),
        ((2, "diginetica-raw"), ["0.4000", "0.2000"], ["1"]),
        ((2, "yoochoose"), ["0.3500", "0.5000"], None),
    ],
)
def test_updates_whose_test_stage_tuning_has_seen_are_left_out_for_all_methods(
    tuning, expected, overlap
):
    for build in (build_table2, build_table3):
        table = build_block(build, *make_tuned_records(*tuning))
        assert format_column(table, "Recall@20") == expected
        assert get_notes(table).get("tuning-overlap") == overlap
        assert ("PARTIAL" in table.title) == bool(overlap)


def test_a_method_tuned_on_every_test_stage_is_left_out_alone():
    table = build_block(build_table2, *make_tuned_records(2), updates=1)
    assert format_column(table, "Recall@20") == ["0.3000", "not run"]
    assert get_notes(table)["tuned-on-all"] == ["EWC"]


def test_no_curve_or_base_value_shows_a_stage_that_tuning_has_seen():
    data = build_block(build_stage_figure, *make_tuned_records(2)).charts[0][0].data
    assert data.groupby("label").x.agg(list).to_dict() == {"Finetune": [0, 1, 2], "EWC": [2]}
    assert get_notes(build_block(build_table2, *make_tuned_records(1)))["base"] == [
        "Finetune 0.9000"
    ]


@pytest.mark.parametrize(("last_probed", "expected"), [([0, 1, 2], -0.15), ([0, 2], -0.2)])
def test_backward_transfer_on_a_worked_example(last_probed, expected):
    record = make_synthetic_record("finetune", VALUES)
    for index, recalls in enumerate([[0.5], [0.45, 0.6], [0.3, 0.5, 0.9]]):
        stage = record.stages[index]
        probes = [
            probe.model_copy(update={"metrics": {"recall@20": recalls[probe.stage]}})
            for probe in stage.forgetting
            if index < 2 or probe.stage in last_probed
        ]
        record.stages[index] = stage.model_copy(update={"forgetting": probes})
    (results,) = build_groups([record])[0].results
    assert compute_backward_transfer(compute_retention(results)) == pytest.approx([expected])


def test_a_method_far_behind_has_its_backward_transfer_but_no_heatmap():
    means = {"ewc": VALUES, "ader": VALUES, "popularity": [0.01] * 3}
    (group,) = build_groups(make_synthetic_record(name, values) for name, values in means.items())
    figure, table = build_forgetting_blocks(group)
    assert ([len(row) for row in figure.charts], get_notes(figure)["far-behind"]) == (
        [2],
        ["Popularity"],
    )
    assert get_column(table, "Method") == ["EWC", "ADER", "Popularity"]


@pytest.mark.parametrize(("method", "expected"), [("ader", True), ("ewc", False)])
def test_the_note_on_exemplars_needs_ader(method, expected):
    (group,) = build_groups([make_synthetic_record(method, VALUES)])
    blocks = build_forgetting_blocks(group)
    assert ["exemplars" in get_notes(block) for block in blocks] == [expected] * 2


def test_the_published_improvements_follow_from_the_published_cells_except_one():
    cells = load_published("sa-caisr-table2")
    gains = {
        (data, metric): 100
        * (cells[data, "sa-caisr", metric] / max(cells[data, b, metric] for b in BASELINES) - 1)
        for data, row, metric in cells
        if row == "imp"
    }
    mismatches = {
        key: round(gain, 3)
        for key, gain in gains.items()
        if abs(gain - cells[key[0], "imp", key[1]]) > 0.001
    }
    assert len(gains) == 24
    assert mismatches == {("diginetica", "mrr@20"): 1.819}  # printed as 1.787


def test_aders_authors_published_more_recall_than_sa_caisr_did():
    for data in ("diginetica", "yoochoose"):
        sa_caisr = load_published("sa-caisr-table2")[data, "sa-caisr", "recall@20"]
        assert load_published("ader")[data, "ader", "recall@20"] > sa_caisr


def test_a_table_covers_appended_stages_that_only_some_runs_have():
    original = make_dataset_info(origin="imported", stage_events=[9] * 3)
    appended = original.model_copy(update={"stage_events": [9] * 4})
    scratch = make_synthetic_record("scratch", VALUES[:2], info=original)
    table = build_block(build_table2, scratch, make_synthetic_record("ewc", VALUES, info=appended))
    assert format_column(table, "Recall@20") == ["not run", "0.3500"]


def test_a_method_with_more_updates_hides_no_other():
    pages = build_report(
        [make_synthetic_record("ader", VALUES[:2]), make_synthetic_record("popularity", VALUES)]
    )
    rows = get_tables(pages)["table2-diginetica-first-1"].rows
    assert [str(row[5]) for row in rows if row[0] in ("ADER", "Popularity‡")] == ["0.3000"] * 2


def test_runs_at_other_settings_do_not_displace_an_ablation():
    defaults = [
        make_synthetic_record("sa-caisr", VALUES, fisher=fisher) for fisher in (True, False)
    ]
    others = [
        make_synthetic_record("sa-caisr", [0.1] * 3, max_epochs=1, **changes)
        for changes in COMPONENTS.values()
    ]
    assert "0.1000" not in format_column(build_block(build_table4, *defaults, *others), "Recall@20")


@pytest.mark.parametrize("is_verified", [True, False])
def test_only_a_verified_file_is_the_papers_data(is_verified):
    record = make_study_record(
        "sasrec", make_dataset_info("ml-1m", recipe={"verified": is_verified})
    )
    assert build_groups([record])[0].results[0].is_reproduction == is_verified


def test_the_robustness_tables_test_each_loss_against_the_best_of_its_backbone():
    means = {"gru4rec": 0.9, "sasrec": 0.3, "sasrec-mp": 0.4}
    records = [record for name, mean in means.items() for record in make_probed_records(name, mean)]
    table = build_block(build_accuracy_tables, *records)
    cells = [
        (round(cell.value, 6), cell.rank, cell.is_significant)
        for cell in get_column(table, "5")[:3]
    ]
    assert cells == [(0.9, 0, False), (0.3, 0, True), (0.4, 1, False)]
    assert get_notes(table)["protocol"] == ["leave-last-two"]
    single_seeds = build_block(build_accuracy_tables, *records[::3])
    assert not any(cell.is_significant for cell in get_column(single_seeds, "5"))
    assert get_notes(single_seeds)["no-variance"] == ["SASRec Base", "SASRec MP"]


def test_provenance_gives_each_seed_its_conditions():
    *records, last = make_seed_records("ewc", VALUES)
    runs = build_provenance_tables(build_groups([*records, set_other_threads(last)]))[1]
    assert get_column(runs, "Seeds") == ["0, 1", "2"]
    assert ["16 threads" in machine for machine in get_column(runs, "Hardware")] == [False, True]
