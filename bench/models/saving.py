"""Writes a trained method as a model directory."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ...baselines.method import Method, State
from ...baselines.model_format import (
    MANIFEST_NAME,
    ModelManifest,
    SavedPlugin,
    read_manifest,
    write_model_file,
)
from ...baselines.model_loading import restore_method
from ...baselines.registry import MethodType
from ...baselines.strategies.blend import Blend
from ...baselines.training.neural import NeuralMethod
from ...datasets.errors import InputError
from ...datasets.files import write_file
from ...datasets.staged import Stage
from ..evaluation.restoring import find_restore_problem
from ..run_spec import RunSpec
from ..storage.checkpoints import save_state


def check_can_save(run: RunSpec, directory: Path) -> None:
    """Raise `InputError` unless the model of `run` can be saved, and may go into `directory`."""
    method = run.method
    if method.state is Method.state or method.restore is Method.restore:
        raise InputError(
            f"{method.name} cannot be saved: define `state`, which returns a dict of tensors, "
            "and `restore(state)`."
        )
    if (directory / MANIFEST_NAME).exists():
        previous = read_manifest(directory)
        if (previous.dataset, previous.method) != (run.dataset.name, method.name):
            raise InputError(
                f"{directory} holds a model of {previous.method} on {previous.dataset}. Only the "
                "same method on the same dataset replaces it. Choose another --out, or delete it."
            )
    parent = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"Cannot write to {directory}: {parent} is not a writable directory.")


def save_model(
    run: RunSpec, method: Method[Any], stage: Stage, item_ids: list[str], directory: Path
) -> None:
    """Save `method`, which `run` has trained through `stage`, with the raw `item_ids`.

    The model is loaded back and its scores are compared before it replaces the one in
    `directory`. Other files in `directory` are kept.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory, prefix=".", suffix=".part") as name:
        temporary_directory = Path(name)
        manifest = _write_files(run, method, stage, item_ids, temporary_directory)
        _verify_scores(method, stage, temporary_directory)
        check_can_save(run, directory)
        has_previous = (directory / MANIFEST_NAME).exists()
        previous_filenames = read_manifest(directory).filenames if has_previous else set()
        for filename in [*manifest.filenames, MANIFEST_NAME]:
            (temporary_directory / filename).replace(directory / filename)
    for filename in previous_filenames - manifest.filenames:
        (directory / filename).unlink(missing_ok=True)


def _write_files(
    run: RunSpec, method: Method[Any], stage: Stage, item_ids: list[str], directory: Path
) -> ModelManifest:
    is_backbone_only = _has_backbone_scores(run.method)
    method_plugin, backbone_plugin = (
        SavedPlugin.write_source(source, directory) if source else None
        for source in (None if is_backbone_only else run.method.source, run.backbone_source)
    )
    state_path = directory / "state.safetensors"
    save_state(state_path, _select_scoring_state(method))
    manifest = ModelManifest(
        run_id=run.id,
        dataset=run.dataset.name,
        content_hash=run.dataset.content_hash,
        stage=stage.index,
        method=run.method.name,
        revision=run.revision,
        settings=run.settings.model_dump(mode="json"),
        seed=run.seed,
        max_length=run.dataset.max_length,
        session_gap=run.dataset.recipe.get("session_gap"),  # type: ignore[arg-type]  # ISO 8601
        is_backbone_only=is_backbone_only,
        method_plugin=method_plugin,
        backbone_plugin=backbone_plugin,
        state_file=write_model_file(directory, state_path.name, state_path.read_bytes()),
        items_file=write_model_file(directory, "items.json", json.dumps(item_ids).encode()),
    )
    write_file(directory / MANIFEST_NAME, f"{manifest.model_dump_json(indent=2)}\n".encode())
    return manifest


def _has_backbone_scores(method: MethodType) -> bool:
    """Whether `method` is a strategy that changes only how the standard backbone is trained."""
    return issubclass(method, NeuralMethod) and all(
        getattr(method, name) is getattr(NeuralMethod, name) for name in ("build_backbone", "score")
    )


def _select_scoring_state(method: Method[Any]) -> State:
    """Leave out Adam's moments and, for a plain backbone, the strategy's state."""
    if isinstance(method, NeuralMethod) and _has_backbone_scores(type(method)):
        return method.trainer.state(include_optimiser=False)
    if isinstance(method, NeuralMethod | Blend):
        return method.state() | {key: torch.zeros(0) for key in ("adam_mean", "adam_square")}
    return method.state()


def _verify_scores(method: Method[Any], stage: Stage, directory: Path) -> None:
    def load_method() -> Method[Any]:
        manifest = read_manifest(directory)
        return restore_method(directory, manifest, method.context.device, trust_code=True)

    if problem := find_restore_problem(method, stage, load_method):
        raise InputError(f"{method.name} was not saved, because {problem}")
