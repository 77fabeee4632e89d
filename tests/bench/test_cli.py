"""The commands, run as a user runs them."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from builders import make_random_events, store_events
from commands import read_csv, run_command


def test_the_demo_from_nothing_to_tables_and_export():
    options = "--demo --stages 1 --set max_epochs=1 --set width=8 --set blocks=1"
    printed = run_command(f"reproduce table2 {options}").stdout
    written = Path("reports/local/table2.md").read_text()
    for text in (printed, written):
        assert "demo (synthetic), PARTIAL: 1 of 3 updates" in text
        assert "not run" not in text
    assert "0 to do" in run_command(f"reproduce table3 {options} --out elsewhere").stderr
    assert "Peak RAM" in Path("elsewhere/table3.md").read_text()

    rows = read_csv(run_command("export"))
    columns = """dataset method seed stage recall@10 recall@20 mrr@10 mrr@20 ndcg@10 ndcg@20
        test_cases epochs steps train_seconds seconds peak_rss_mb state_mb"""
    assert rows[columns.split()].notna().all(axis=None)
    names = """scratch finetune retrain linrec ewc ader sa-caisr
        finetune-b999 popularity cooccurrence blend"""
    assert sorted(zip(rows.method, rows.stage, strict=True)) == sorted(
        (name, stage) for name in names.split() for stage in (0, 1)
    )
    recall = rows.set_index(["method", "stage"]).loc[("ader", 1), "recall@20"]
    assert f"{recall:.4f}" in written
    run_command("export --format parquet --out rows.parquet")
    assert pd.read_parquet("rows.parquet")["mrr@20"].tolist() == pytest.approx(list(rows["mrr@20"]))


def test_an_unavailable_dataset_does_not_stop_the_others(monkeypatch):
    wrong = Path("mirror/diginetica/period_0.txt")
    wrong.parent.mkdir(parents=True)
    wrong.write_text("1 2\n")
    monkeypatch.setenv("ISRBENCH_MIRROR", "mirror")
    process = run_command("run --dataset diginetica,demo --method popularity", expect=1)
    assert f"diginetica is unavailable. {wrong}" in process.stderr
    assert "demo (synthetic), all 3 updates" in process.stdout


def test_data_commands():
    assert "demo (synthetic): 5 stages" in run_command("data fetch demo").stdout
    counts = read_csv(run_command("data stats demo --format csv"))
    assert counts.stage.tolist() == [0, 1, 2, 3, 4]
    assert (counts.new_users[0], counts.new_items[0]) == (counts.users[0], counts["items"][0])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --dataset demo --method fintune", "Unknown method 'fintune'"),
        ("run --dataset dmeo --method ewc", "Unknown dataset 'dmeo'"),
        ("run --dataset demo --method ewc --seeds 1,x", "--seeds takes non-negative"),
        ("reproduce table2 --demo --dataset diginetica", "not both"),
        ("run --dataset demo --method ewc --method=ader", "--method is given 2 times"),
        ("data stats demo --format csv --format csv", "--format is given 2 times"),
        ("export", "no records in results/local"),
    ],
)
def test_invalid_input_gets_a_one_line_error(command, message):
    (line,) = run_command(command, expect=1).stderr.splitlines()
    assert message in line


def test_help_imports_no_heavy_library():
    code = "import sys, isrbench.bench.cli.main; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("target", "options", "run_count", "file"),
    [
        ("table4", "--stages 1", 4, "tables/table4-small-first-1.tex"),
        ("figure4", "--method ewc", 1, "figures/figure4-small.png"),
        ("robustness", "--method sasrec,sasrec-mp", 3, "figures/robustness-4-small.pdf"),
        ("all", "--method popularity", 1, "report.html"),
    ],
)
def test_each_kind_of_target_trains_what_it_shows(target, options, run_count, file):
    store_events(make_random_events())
    small = "" if target == "all" else "--set max_epochs=1 --set width=8"
    assert (
        f"{run_count} to do"
        in run_command(f"reproduce {target} --dataset small {options} {small}").stderr
    )
    assert Path("reports/local", file).stat().st_size > 500
