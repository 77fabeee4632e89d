"""Every method passes the contract, and each check catches the fault that it is for."""

from pathlib import Path

import pytest
import torch
from builders import INCREMENTAL_NAMES, TINY
from commands import run_command, save_examples, write_files
from records import get_small_dataset

from isrbench.baselines.hardware import configure_temporarily
from isrbench.baselines.registry import METHODS
from isrbench.bench.contract import check_contract
from isrbench.bench.evaluation.stage_evaluation import run_stage
from isrbench.bench.evaluation.stage_loop import create_method
from isrbench.bench.run_spec import RunSpec

SMALL = {"width": 8, "blocks": 1}
IMPORTS = "import numpy as np, torch\nfrom isrbench.baselines import *\n"
PLAIN = """
class M(Method):
    def update(self, stage):
        self.items = stage.items
    def score(self, prefixes):
        return torch.arange(self.items).expand(len(prefixes), -1)
"""


def get_statuses(name, settings=None):
    return [outcome.status for outcome in check_contract(name, settings)]


@pytest.mark.parametrize("name", INCREMENTAL_NAMES)
def test_built_in_methods_pass(name):
    method = METHODS[name]
    resumes = "passed" if method.carries_state else "skipped"
    is_unshared = name in ("popularity", "cooccurrence", "blend", "sr", "vsknn", "stan")
    shares = "skipped" if is_unshared else resumes
    assert get_statuses(name, method.select_supported_settings(SMALL)) == [
        *["passed"] * 4,
        resumes,
        shares,
    ]


@pytest.mark.parametrize("name", ["scratch", "retrain"])
def test_a_method_without_state_would_train_the_shared_base_itself(name):
    run = RunSpec.from_overrides(get_small_dataset().info, METHODS[name], changes=TINY)
    independent, shared = (
        run_stage(create_method(each), get_small_dataset(), 0) for each in (run, run.base)
    )
    assert independent.training.loss_curve == shared.training.loss_curve
    assert independent.metrics == shared.metrics


def test_the_documented_examples_pass():
    save_examples()
    assert (
        run_command("check-method anchored.py:Anchored --set width=8").stdout.count("passed") == 6
    )
    assert get_statuses("markov.py:Markov") == ["passed"] * 4 + ["skipped"] * 2


FAULTS = [
    (0, PLAIN.replace("stage.items", "getattr(self, 'items', stage.items)")),
    (
        1,
        PLAIN.replace("torch.arange", "np.random.default_rng().random").replace(
            ".expand(len(prefixes), -1)", "[None].repeat(len(prefixes), 0)"
        ),
    ),
    (
        2,
        PLAIN
        + """
    def score(self, prefixes):
        following = prefixes.events.take(prefixes.ends, mode="clip")
        return torch.eye(self.items)[following % self.items] - 1e9 * torch.eye(self.items)[0]
""",
    ),
    (
        3,
        PLAIN
        + """
    seen = 0
    def update(self, stage):
        self.items, self.shift = stage.items, self.seen
    def score(self, prefixes):
        self.seen += len(prefixes)
        return torch.arange(self.items).roll(self.shift).expand(len(prefixes), -1)
""",
    ),
    (
        4,
        """
class M(NeuralMethod):
    resumable, memory = True, None
    def consolidate(self, stage):
        self.memory = stage.train[:8]
    def extra_loss(self, batch, states):
        return self.encode(self.model, self.memory.prefixes).square().mean() if self.memory else 0
""",
    ),
    (
        5,
        """
class M(NeuralMethod):
    def compute_loss(self, batch):
        return -super().compute_loss(batch)
    @classmethod
    def shared_base(cls, settings):
        return NeuralMethod.shared_base(settings)
""",
    ),
]


@pytest.mark.parametrize(("check", "code"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_fails_only_its_check(check, code):
    Path("m.py").write_text(IMPORTS + code)
    statuses = get_statuses("m.py:M", SMALL if "Neural" in code else {})
    assert [index for index, status in enumerate(statuses) if status == "FAILED"] == [check]


@pytest.mark.parametrize(
    ("statement", "location"),
    [
        ("raise ValueError", "(m.py, line 6)"),
        ("raise SystemExit(0)", "(m.py, line 6)"),
        ("return states @ states", "(m.py, line 6)"),
        ("return helper.divide()", "(helper.py, line 2)"),
        ("return states.sum(1)", "(after m.py, line 6)"),  # `backward` raises
    ],
)
def test_an_error_names_the_plugin_line(statement, location):
    code = (
        f"import helper\nclass M(NeuralMethod):\n def extra_loss(self, _, states):\n  {statement}"
    )
    write_files({"m.py": IMPORTS + code, "helper.py": "def divide():\n return 1 / 0"})
    first, *others = check_contract("m.py:M", SMALL)
    assert (first.status, first.detail[-len(location) :]) == ("FAILED", location)
    assert {outcome.status for outcome in others} == {"skipped"}


def test_a_module_that_is_not_registered_fails():
    save_examples()
    assert get_statuses("projected.py:Projected", SMALL) == ["passed"] * 6
    code = Path("projected.py").read_text().replace('self.register_module("head", ', "(")
    Path("projected.py").write_text(code)
    first, *_ = check_contract("projected.py:Projected", SMALL)
    assert first.status == "FAILED"
    assert "register_module" in first.detail


def test_a_failure_sets_the_exit_code():
    Path("m.py").write_text(IMPORTS + PLAIN.replace("stage.items", "stage.catalogue"))
    assert "(m.py, line 6)" in run_command("check-method m.py:M", expect=1).stdout


def test_the_checks_use_one_thread_and_restore_the_thread_count(monkeypatch):
    thread_counts = []
    checks = {"threads": lambda _: thread_counts.append(torch.get_num_threads())}
    monkeypatch.setattr("isrbench.bench.contract._CHECKS", checks)
    with configure_temporarily(2, torch.device("cpu")):
        check_contract("popularity")
        assert (thread_counts, torch.get_num_threads()) == ([1], 2)
