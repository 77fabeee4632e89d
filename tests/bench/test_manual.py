"""The manual agrees with the reference records, the command line and the API."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer
from commands import save_examples
from typer.core import TyperGroup
from update_tables import PAGES, ROOT, load_reference_groups, update_page

import isrbench.baselines
from isrbench.bench import api
from isrbench.bench.analysis.comparison import compare_with_best, estimate_difference
from isrbench.bench.analysis.measures import ACCURACY, BACKWARD_TRANSFER, RAM, RECALL, TIME
from isrbench.bench.cli.main import app
from isrbench.bench.experiments.sa_caisr.design import BASELINES

COMMAND_LINE = typer.main.get_command(app)
README = (ROOT / "README.md").read_text()


@pytest.fixture(scope="module")
def groups():
    return load_reference_groups()


def list_documented_commands(text):
    """The arguments of each `isrbench` command in the code blocks and code spans of `text`."""
    text = text.replace("\\\n", " ")
    lines = re.findall(r"^ *isrbench (\S+ .*?--.*)$", text, re.MULTILINE)
    commands = [line for line in lines if "`" not in line] + re.findall(r"`isrbench ([^`]+)`", text)
    return [shlex.split(command, comments=True) for command in commands]


def find_unknown_names(arguments):
    """The subcommand or the options among `arguments` that the command line lacks."""
    command = COMMAND_LINE
    while isinstance(command, TyperGroup) and arguments and arguments[0].islower():
        if arguments[0].startswith("-"):
            break
        if arguments[0] not in command.commands:
            return {arguments[0]}
        command, arguments = command.commands[arguments[0]], arguments[1:]
    known = {name for option in command.params for name in [*option.opts, *option.secondary_opts]}
    return {word.split("=")[0] for word in arguments if word.startswith("--")} - {"--help", *known}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_result_tables_are_current(page, groups):
    text = page.read_text()
    without_rows = re.sub(r"(?m)^\|.*\d\.\d{4}.*\n", "", text)
    assert without_rows != text
    assert update_page(without_rows, groups) == text, "run `nox -s figures`"


def test_the_headline_table_has_the_means_of_the_exported_records():
    rows = api.load(ROOT / "results/reference").query("dataset == 'diginetica' and stage > 0")
    rows = rows[(rows.method == "finetune-b999") & (rows.changes == "{}")]
    by_seed = rows.groupby("seed")["recall@20"].mean()
    assert f"| *Finetune-b999* | {by_seed.mean():.4f} ±{by_seed.std():.4f} |" in README


def test_the_stated_findings_hold_on_diginetica(groups):
    """If this fails after adding records, rewrite README.md's findings and docs/results.md."""
    results = groups["diginetica"].by_method
    proposed, baselines = results["sa-caisr"], [results[method] for method in BASELINES]
    frame = compare_with_best([[proposed, *baselines]], ACCURACY)
    assert set(frame.loc[proposed.label, "rank"]) == {1}
    beaten = frame[frame.is_significant].index.get_level_values("label")
    assert set(beaten) == {"Scratch", "Finetune", "EWC"}
    assert estimate_difference(proposed, results["finetune-b999"], RECALL).p_value > 0.05
    for method in ("cooccurrence", "blend"):
        difference = estimate_difference(results[method], proposed, RECALL)
        assert difference.value > difference.margin
    for cost in (TIME, RAM):
        assert cost.compute_mean(proposed) > cost.compute_mean(results["ader"])


def test_beta2_alone_gives_the_stated_gain(groups):
    """If this fails after adding records, rewrite the section on β₂ in docs/results.md."""
    results = {each.label: each for each in groups["diginetica"].finished}
    variant = results["Finetune-b999 (dropout=0.082)"]
    gain = estimate_difference(variant, results["Finetune"], RECALL)
    assert f"by {gain.value:.3f} ±{gain.margin:.3f}" in (ROOT / "docs/results.md").read_text()
    transfer = estimate_difference(variant, results["Finetune"], BACKWARD_TRANSFER)
    assert transfer.value > transfer.margin
    for label in ("Finetune-b999", "SA-CAISR"):
        for measure in (RECALL, BACKWARD_TRANSFER):
            assert estimate_difference(variant, results[label], measure).p_value > 0.05


def test_the_stated_ablation_findings_match_table_4():
    """If this fails after adding records, rewrite "SA-CAISR's components" in docs/results.md."""
    table = pd.read_csv(ROOT / "reports/tables/table4-diginetica-first-3.csv", index_col="With")
    metrics = ["MRR@20", "Recall@20", "NDCG@20"]
    assert set(table[metrics].idxmax()) == {"Fisher + InfoNCE"}
    is_significant = table[[f"{metric} p_value" for metric in metrics]] < 0.05
    assert is_significant.loc["Fisher"].tolist() == [True, False, True]
    assert not is_significant.loc["InfoNCE"].any()


def test_the_stated_robustness_findings_match_the_relative_changes():
    """If this fails after adding records, rewrite "Robustness" in docs/results.md."""
    table = pd.read_csv(ROOT / "reports/tables/robustness-changes.csv", index_col="Dataset")
    published, stand_ins = table.loc["ml-100k"], table.loc[["ml-1m-5core", "amazon-beauty-2014"]]
    claims = [("Gain 1", 0.18, [0.05, 0.018, 0.054]), ("Gain 5", 2.3, [0.079, 0.064, 0.106])]
    for column, claimed, largest in claims:
        assert (table[column] + table[f"{column} margin"]).max() < claimed
        parts = published, table.loc["ml-100k-full"], stand_ins
        assert [round(part[column].max(), 3) for part in parts] == largest
    removals = [each[each.Method.str.endswith("Base")].Removal for each in (published, stand_ins)]
    assert removals[0].min() > removals[1].max()


def test_base_with_ten_negatives_is_about_as_accurate_as_multi_positive_training():
    """If this fails after adding records, rewrite "Robustness" in docs/results.md."""
    table = pd.read_csv(ROOT / "reports/tables/robustness-accuracy-sampled-ml-100k.csv")
    ndcg = table.query("Measure == 'NDCG@10'").set_index("Method")[[*"012345"]]
    best = ndcg[ndcg.index.str.startswith("SASRec MP")].max()
    lead = ndcg.loc["SASRec Base (negatives=10)"] - best
    assert (lead[:4] > 0).all()
    assert (lead[4:].abs() < 0.003).all()


def test_validation_chooses_ten_negatives_for_tisasrec_and_the_defaults_for_gru4rec():
    """If this fails after adding records, rewrite "Robustness" in docs/results.md."""
    table = pd.read_csv(ROOT / "reports/tables/robustness-changes.csv", keep_default_na=False)
    rows = table.query("Dataset == 'ml-100k'").set_index("Method")
    for loss in ("MP", "MP+ML"):
        assert "negatives=10" in rows.Changes[f"TiSASRec {loss}"]
        assert rows.loc[f"GRU4Rec {loss}", ["Changes", "Candidates"]].tolist() == ["", 2]


def test_the_readme_quotes_its_speeds_from_the_performance_page():
    paragraph = next(text for text in README.split("\n\n") if "RecBole" in text)
    speeds = re.findall(r"\d+\.\d+", paragraph)
    assert speeds
    assert set(speeds) <= set(re.findall(r"\d+\.\d+", (ROOT / "docs/performance.md").read_text()))


def test_every_documented_command_and_option_exists():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    commands = [each for page in pages for each in list_documented_commands(page.read_text())]
    assert len(commands) > 40
    assert [(each, names) for each in commands if (names := find_unknown_names(each))] == []


def test_an_unknown_command_or_option_is_detected():
    text = "`isrbench data load`\n\n    isrbench run --dataset demo \\\n --method ewc --epochs 2"
    commands = list_documented_commands(text)
    assert list(map(find_unknown_names, commands)) == [{"--epochs"}, {"load"}]


@pytest.mark.parametrize(
    ("page", "names"),
    [("cli.md", COMMAND_LINE.commands), ("api.md", [*api.__all__, *isrbench.baselines.__all__])],
)
def test_the_index_pages_name_everything_public(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert set(names) - set(re.findall(r"`([\w-]+)[`(]", text)) == set()


def test_the_tutorial_plugins_pass_the_contract():
    save_examples("tutorials/method.md")
    checks = api.check_method("l2sp.py:L2SP", settings={"backbone": "pooling.py:Pooling"})
    assert set(checks.status) == {"passed"}


def test_the_tutorial_log_imports():
    save_examples("tutorials/log.md")
    exec(Path("make_log.py").read_text(), {})
    assert api.import_log("clicks.csv", "shop", split="week", where="event=view").stages == 5
