"""A saved model: a directory with `model.json` and the files that it names. Nothing is pickled.

Each file's name ends with a digest of its content. A new model can therefore be written beside
the old one, which it replaces atomically when `model.json` is replaced.
"""

import hashlib
import json
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeInt

from ..datasets.errors import InputError
from ..datasets.files import write_file
from .plugin_importer import ModuleSource
from .plugins import PluginSource

FORMAT_VERSION = 1
MANIFEST_NAME = "model.json"
_DIGEST_LENGTH = 16

Filename = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.]+-[0-9a-f]{16}\.(json|py|safetensors)$")]


class _ManifestModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class SavedModule(_ManifestModel):
    """A plugin's module: its `file`, which a namespace package lacks, and `is_package`."""

    file: Filename | None
    is_package: bool


class SavedPlugin(_ManifestModel):
    """A `PluginSource` without paths. The fields have the same meanings."""

    reference: str
    module_name: str
    digest: str
    modules: dict[str, SavedModule]
    local_names: tuple[str, ...]

    @classmethod
    def write_source(cls, source: PluginSource, directory: Path) -> Self:
        """Write the local modules of `source` into `directory`, and return their description."""
        modules = {
            name: SavedModule(
                file=write_model_file(directory, f"{name}.py", module.text.encode())
                if module.path
                else None,
                is_package=module.search_paths is not None,
            )
            for name, module in source.modules.items()
        }
        return cls(
            reference=source.short_name,
            module_name=source.module_name,
            digest=source.digest,
            modules=modules,
            local_names=source.local_names,
        )

    def read_source(self, directory: Path) -> PluginSource:
        """Return the source, with the text of the files in `directory`. No code is executed."""
        modules = {
            name: ModuleSource(
                str(directory.absolute() / module.file) if module.file else None,
                read_model_file(directory, module.file).decode() if module.file else "",
                () if module.is_package else None,
            )
            for name, module in self.modules.items()
        }
        return PluginSource(
            self.reference, self.module_name, self.digest, modules, self.local_names
        )

    @property
    def filenames(self) -> list[str]:
        """The source files. An installed package has none."""
        return [module.file for module in self.modules.values() if module.file]


class ModelManifest(_ManifestModel):
    """The content of `model.json`.

    Attributes:
        format: The version of this format.
        run_id: The id of the run that the model continues.
        dataset: The dataset's name.
        content_hash: The dataset's content hash at the time of training.
        stage: The last stage that the model trained on.
        method: The name of the method that trained it.
        revision: That method's revision.
        settings: All of that method's settings.
        seed: The run's seed.
        max_length: The dataset's maximum sequence length.
        session_gap: The inactivity that ended a session in the dataset, if it was so split.
        is_backbone_only: Whether the scores are the backbone's, so that the method is not loaded.
        method_plugin: A user's method, unless `is_backbone_only`.
        backbone_plugin: A user's backbone.
        state_file: The tensors, as safetensors.
        items_file: A JSON list with the raw id of each item index.
    """

    format: int = FORMAT_VERSION
    run_id: str
    dataset: str
    content_hash: str
    stage: NonNegativeInt
    method: str
    revision: int
    settings: dict[str, JsonValue]
    seed: NonNegativeInt
    max_length: Annotated[int, Field(ge=2)]
    session_gap: timedelta | None
    is_backbone_only: bool
    method_plugin: SavedPlugin | None
    backbone_plugin: SavedPlugin | None
    state_file: Filename
    items_file: Filename

    @property
    def plugins(self) -> list[SavedPlugin]:
        """The code that loading the model executes."""
        return [plugin for plugin in (self.method_plugin, self.backbone_plugin) if plugin]

    @property
    def filenames(self) -> set[str]:
        """The model's files, except the manifest."""
        sources = (name for plugin in self.plugins for name in plugin.filenames)
        return {self.state_file, self.items_file, *sources}


def read_manifest(directory: Path) -> ModelManifest:
    """Return the manifest of the model in `directory`, or raise `InputError`."""
    path = directory / MANIFEST_NAME
    if not path.is_file():
        raise InputError(
            f"{directory} is not a model directory: it has no {MANIFEST_NAME}. "
            "`isrbench fit --out DIR` writes one."
        )
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] <= FORMAT_VERSION:
            return ModelManifest.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a model's manifest, or is damaged.") from error
    raise InputError(f"{path} was written by a newer isrbench. Upgrade to read it.")


def write_model_file(directory: Path, name: str, content: bytes) -> str:
    """Write `content` into `directory`, as `name` with a digest added. Returns the filename."""
    stem, _, suffix = re.sub(r"[^A-Za-z0-9_.]", "_", name).rpartition(".")
    filename = f"{stem}-{_compute_digest(content)}.{suffix}"
    write_file(directory / filename, content)
    return filename


def read_model_file(directory: Path, filename: str) -> bytes:
    """Return the content of `filename` in `directory`. Raises `InputError` if it has changed."""
    path = directory / filename
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy the whole model directory.")
    if not path.stem.endswith(_compute_digest(content := path.read_bytes())):
        raise InputError(f"{path} was edited or is damaged: its checksum does not match.")
    return content


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]
