"""Run ids, and how overrides reach the runs of a matrix."""

import pytest
from records import run_small_stage

from isrbench.baselines.registry import METHODS
from isrbench.baselines.strategies.finetune import Finetune, FinetuneSettings
from isrbench.baselines.training.trainer import Trainer
from isrbench.bench.matrix import build_matrix, flatten_settings, read_settings
from isrbench.bench.run_spec import RunSpec
from isrbench.bench.storage.store import Store
from isrbench.datasets.errors import InputError
from isrbench.datasets.staged import DatasetInfo

INFO = DatasetInfo(
    name="toy",
    origin="imported",
    content_hash="abc",
    stage_events=[9] * 4,
    max_length=50,
    recipe={},
)


def test_identities_are_pinned():
    """A changed id invalidates users' records. Only a raised revision may change one."""
    runs = [
        RunSpec.from_overrides(INFO, Finetune),
        RunSpec.from_overrides(INFO, METHODS["sa-caisr"], 1, {"top_k": 16}),
    ]
    assert [run.id for run in runs] == ["7161850e05553499", "1a288dd3b4de2d75"]


def test_identity_follows_what_is_computed(monkeypatch):
    def compute_id(info=INFO, seed=0, **changes):
        return RunSpec.from_overrides(info, Finetune, seed, changes).id

    default_id = compute_id()
    assert compute_id(dropout="0.082", precision="auto") == default_id
    other_data = INFO.model_copy(update={"content_hash": "abd"})
    others = [
        compute_id(other_data),
        compute_id(seed=1),
        compute_id(dropout=0),
        compute_id(precision="float32"),
    ]
    monkeypatch.setattr(Trainer, "revision", Trainer.revision + 1)
    assert len({default_id, *others, compute_id()}) == 6


def test_a_new_setting_changes_no_id(monkeypatch):
    class Wider(FinetuneSettings):
        new_setting: bool = False

    before = RunSpec.from_overrides(INFO, Finetune).id
    monkeypatch.setattr(Finetune, "settings_type", Wider)
    assert RunSpec.from_overrides(INFO, Finetune).id == before


def test_methods_share_a_base_unless_they_train_it_differently():
    def get_base_id(name, **changes):
        return RunSpec.from_overrides(INFO, METHODS[name], 0, changes).base.id

    assert (
        len({get_base_id(name) for name in ("scratch", "finetune", "ewc", "ader", "sa-caisr")}) == 1
    )
    assert (
        get_base_id("finetune")
        != get_base_id("finetune-b999")
        == get_base_id("sa-caisr", beta2=0.999)
    )


@pytest.mark.parametrize(
    "dataset",
    [
        {"name": "yoochoose"},
        {"name": "yoochoose-raw", "origin": "published"},
        {"recipe": {"like": "yoochoose"}},
    ],
)
def test_aders_strength_follows_the_dataset(dataset):
    run = RunSpec.from_overrides(INFO.model_copy(update=dataset), METHODS["ader"])
    assert (run.settings.strength, run.changes) == (1.0, {})


def test_settings_reach_the_methods_that_have_them(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text("patience = 2\n[ewc]\ndropout = 0.1\nstrength = 3")
    settings = read_settings(file, ["dropout=0.2", "ewc.strength = 4"])
    runs = build_matrix(["demo"], ["ewc", "finetune", "popularity"], [0], settings).runs
    assert [run.changes for run in runs] == [
        {"patience": 2, "dropout": 0.2, "strength": 4},
        {"patience": 2, "dropout": 0.2},
        {},
    ]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("dropuot=0.1", "No method in this run has a setting 'dropuot'"),
        ("finetune.alpha=1", "finetune has no setting 'alpha'"),
        ("ewc.dropout=0.1", "ewc is not among the methods"),
        ("dropout=1.5", "finetune.dropout=1.5: .*less than"),
        ("learning_rate=nan", "finite"),
        ("dropout", "key=value"),
        ("dropout=0.1 dropout=0.2", "dropout is set to both 0.1 and 0.2"),
        ("finetune.dropout=0.1 finetune.dropout=0", "finetune.dropout is set to both"),
    ],
)
def test_bad_settings_are_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        build_matrix(["demo"], ["finetune"], [0], read_settings(None, assignment.split()))


def test_a_key_may_repeat_only_with_the_same_value():
    assert read_settings(None, ["dropout=0.1", "dropout = 0.1"]) == {"dropout": "0.1"}
    with pytest.raises(InputError, match="both 1 and 2"):
        flatten_settings({"ewc": {"strength": 1}, "ewc.strength": 2})


def test_a_record_made_under_another_default_is_not_reused(tmp_path, monkeypatch):
    class Changed(FinetuneSettings):
        patience: int = 9

    store = Store(tmp_path)
    store.add_stage(RunSpec.from_overrides(INFO, Finetune).header, run_small_stage("finetune", 0))
    monkeypatch.setattr(Finetune, "settings_type", Changed)
    with pytest.raises(InputError, match="patience=5, and the default is now 9"):
        store.read_record(RunSpec.from_overrides(INFO, Finetune).header)
