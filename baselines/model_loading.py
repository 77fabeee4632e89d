"""Rebuilds the trained method of a model directory."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ..datasets.errors import InputError
from .method import Context, Method, Settings
from .model_format import ModelManifest, read_model_file
from .plugin_methods import load_method
from .plugins import format_user_error, pin_encoder
from .registry import METHODS, MethodType
from .seeding import CONSTRUCTION, preserve_global_generators, seed_global_generators
from .strategies.scratch import Scratch
from .training.settings import NeuralSettings


def restore_method(
    directory: Path, manifest: ModelManifest, device: torch.device, *, trust_code: bool
) -> Method[Any]:
    """Return the method that `manifest` describes, on `device`, from the files in `directory`.

    Raises:
        InputError: If the files are damaged, or if there are plugins and `trust_code` is False.
    """
    if manifest.plugins and not trust_code:
        code = (
            ", ".join(plugin.filenames) or f"the installed {plugin.reference}"
            for plugin in manifest.plugins
        )
        raise InputError(
            f"Loading {directory} executes Python code: {', '.join(code)}. If you trust its "
            "source, give --trust-code, or trust_code=True in Python."
        )
    content = read_model_file(directory, manifest.state_file)
    try:
        with preserve_global_generators():
            method_type = _load_method_type(directory, manifest)
            settings = _load_settings(directory, manifest, method_type)
            if method_type.source:  # its `__init__` draws the same values as in training
                seed_global_generators(manifest.seed, 0, CONSTRUCTION)
            method = method_type(settings, Context(manifest.seed, manifest.max_length, device))
            method.restore(safetensors.torch.load(content))
    except Exception as error:
        raise InputError(f"Cannot load the model: {format_user_error(error)}") from error
    return method


def _load_method_type(directory: Path, manifest: ModelManifest) -> MethodType:
    if manifest.is_backbone_only:
        return Scratch  # its state is the backbone's alone
    if manifest.method_plugin:
        return load_method(manifest.method_plugin.read_source(directory))
    if manifest.method not in METHODS:
        raise InputError(f"this isrbench has no method {manifest.method!r}.")
    return METHODS[manifest.method]


def _load_settings(directory: Path, manifest: ModelManifest, method_type: MethodType) -> Settings:
    values = method_type.select_supported_settings(manifest.settings)
    if manifest.backbone_plugin:
        values["backbone"] = pin_encoder(manifest.backbone_plugin.read_source(directory))
    settings = method_type.settings_type.model_validate(values)
    # Building such a backbone would import the file that it names, without `trust_code`.
    backbone = settings.backbone if isinstance(settings, NeuralSettings) else ""
    if ":" in backbone and not manifest.backbone_plugin:
        raise InputError(f"the manifest has no source for the backbone {backbone!r}.")
    return settings
