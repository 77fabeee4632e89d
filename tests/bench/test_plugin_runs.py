"""A method in a user's file, through the commands and the Python API."""

import re
import shutil
from pathlib import Path

import pytest
from commands import read_csv, read_documented_code, run_command, save_examples, write_files
from records import (
    load_deterministic_fields,
    make_dataset_info,
    make_synthetic_record,
    replace_header,
)

from isrbench.baselines.registry import find_method
from isrbench.bench import api
from isrbench.bench.analysis import grouping
from isrbench.bench.analysis.grouping import group_records
from isrbench.datasets.errors import InputError

SMALL = {"width": 8, "max_epochs": 2}
IMPORTS = "import torch\nfrom isrbench.baselines import *\n"


def test_the_documented_neural_example_runs_beside_the_reference():
    save_examples()
    assert all(len(code.splitlines()) < 40 for code in read_documented_code("your-own.md"))
    options = "--set Anchored.strength=2 --set width=8 --set max_epochs=1 --stages 1"
    process = run_command(f"run --dataset demo --method anchored.py:Anchored {options}")
    assert re.search(r"Anchored .*stage 0: .*shared", process.stderr)
    assert re.search(r"SA-CAISR \(reference\) +\W?0\.\d{4}", process.stdout)
    run_command("report")
    table = Path("reports/local/tables/ranking-demo-first-1.csv").read_text()
    assert "\nAnchored,0." in table
    assert "\nADER (reference),0." in table
    assert set(read_csv(run_command("export")).method) == {"Anchored"}


def test_the_documented_python_example(capsys):
    save_examples()
    exec(read_documented_code("your-own.md")[-1], {})
    printed = capsys.readouterr().out
    assert "Finetune (reference)" in printed
    recomputed, compared = re.findall(r"Markov .*?(0\.\d{4})", printed)
    assert recomputed == compared
    rows, table = api.load(), api.compare(reference=False).set_index("method")
    plugin = rows[(rows.method == "Markov") & (rows.stage > 0)]
    assert table.loc["Markov", "recall@20"] == pytest.approx(plugin["recall@20"].mean())
    assert list(table.index) == ["Popularity", "Markov"]
    assert plugin.state_mb.isna().all()


def test_an_edit_runs_again_and_reverting_it_restores_the_records(small_dataset):
    save_examples()
    file = Path("markov.py")
    original = file.read_text()

    def run_text(text):
        file.write_text(text)
        rows = api.run("small", "markov.py:Markov", stages=1)
        assert api.compare()["recall@20"].tolist() == [rows["recall@20"].iloc[1]]
        return rows

    first, edited = run_text(original), run_text(original.replace("= count", "= -count"))
    assert first["recall@20"].tolist() != edited["recall@20"].tolist()
    assert run_text(original).equals(first)  # the times too, so nothing ran


def test_an_edit_of_an_imported_file_runs_again(small_dataset):
    save_examples()
    code = Path("markov.py").read_text().replace("= count", "= weights.SIGN * count")
    results = []
    for sign in (1, -1):
        write_files(
            {"lab/markov.py": f"import weights\n{code}", "lab/weights.py": f"SIGN = {sign}"}
        )
        results.append(api.run("small", "lab/markov.py:Markov", stages=0)["mrr@20"].item())
    assert (
        results[0] == api.run("small", "markov.py:Markov", stages=0, results="b")["mrr@20"].item()
    )
    assert results[1] != results[0]
    with pytest.raises(InputError, match="both define the method Markov"):
        api.run("small", "markov.py:Markov", stages=0)


def test_an_edit_that_crashes_still_supersedes_the_old_records(small_dataset):
    save_examples()
    api.run("small", "markov.py:Markov", stages=1, results="old")
    shutil.copytree("old", "new")
    file, original = Path("markov.py"), Path("markov.py").read_text()
    file.write_text(original.replace("stage.items", "stage.itemz"))
    with pytest.raises(api.RunError):
        api.run("small", "markov.py:Markov", stages=1, results="new")
    assert "MISSING STAGES" in run_command("check --results new --against old", expect=1).stdout
    assert api.compare("new").seeds.tolist() == [0]
    assert re.search(r"Markov</td><td[^>]*>not run", api.report("new").read_text())
    assert "1 run from an older version" in run_command("merge new --results merged").stderr
    assert api.load("merged").superseded.tolist() == [True, True]

    file.write_text(original)
    api.run("small", "markov.py:Markov", stages=1, results="new")
    assert api.load("new").equals(api.load("old"))


def test_a_method_that_is_not_resumable_starts_again_and_repeats(small_dataset):
    Path("m.py").write_text(
        IMPORTS
        + """
class Noisy(NeuralMethod):
    weight = 0
    def begin_update(self, stage):
        self.weight += 5
    def extra_loss(self, batch, states):
        return self.weight * (torch.rand(states.shape) * states).mean()
"""
    )
    for results, stages in [("whole", 2), ("pieces", 1), ("pieces", 2)]:
        api.run("small", "m.py:Noisy", stages=stages, settings=SMALL, results=results)
    assert load_deterministic_fields("whole") == load_deterministic_fields("pieces")


def test_a_failing_method_names_its_line_and_stops_no_other(small_dataset):
    save_examples()
    Path("markov.py").write_text(Path("markov.py").read_text().replace("stage.items", "1 / 0"))
    with pytest.raises(api.RunError, match=r"ZeroDivisionError.*\(markov.py, line 16\)"):
        api.run("small", ["markov.py:Markov", "popularity"], stages=0)
    assert list(api.load().method) == ["popularity"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": find_method("ewc")}, "save it in a file"),
        ({"seeds": 3}, "^seeds takes a list"),
        ({"seeds": [-1]}, "^seeds takes a list"),
        ({"stages": -1}, "^stages takes a non-negative"),
        ({"device": "gpu"}, "auto, cpu or cuda"),
        ({"settings": "missing.toml"}, "No such file"),
    ],
)
def test_the_api_refuses_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        api.run(**{"datasets": "demo", "methods": "ewc"} | arguments)


def test_reference_rows_need_the_same_data_and_yield_to_local_records(monkeypatch):
    shipped = [make_synthetic_record(name, [0.1, 0.2, 0.4]) for name in ("finetune", "ewc")]
    shipped += [
        make_synthetic_record("scratch", [0.1]),
        make_synthetic_record("ader", [0.3] * 3, info=make_dataset_info(content_hash="x")),
    ]
    monkeypatch.setattr(grouping, "load_reference_records", lambda: shipped)
    ewc = make_synthetic_record("ewc", [0.5, 0.5])
    plugin = replace_header(ewc, method="mine", label="Mine", source="abc")
    (group,) = group_records(grouping.add_reference_records([plugin, ewc]))
    assert [each.label for each in group.results] == ["Finetune (reference)", "EWC", "Mine"]
    assert group.last_stage == 1
    assert grouping.add_reference_records([ewc]) == [ewc]
    longer = replace_header(
        make_synthetic_record("ewc", [0.5] * 3), method="mine", label="Mine", source="abc"
    )
    shipped[:] = [make_synthetic_record("finetune", [0.1, 0.2])]
    assert [len(grouping.add_reference_records([longer], n)) for n in (None, 1)] == [1, 2]
