"""Datasets by name: built-in ones, which are prepared on first use, and imported ones."""

import sys

from .columns import CATEGORY
from .declarations import DATASETS
from .errors import InputError
from .prepare import add_categories, prepare_dataset
from .sources.amazon import read_categories
from .sources.source_file import fetch_source_file, find_source_file
from .staged import DatasetInfo
from .staging import stage_log
from .store import get_prepared_path, has_column, read_info


def list_dataset_names() -> list[str]:
    """Return the names of the built-in datasets, then those of the imported ones."""
    stored_names = sorted(path.stem for path in get_prepared_path("any").parent.glob("*.parquet"))
    return list(dict.fromkeys([*DATASETS, *stored_names]))


def check_dataset_name(name: str) -> None:
    """Raise unless `name` is a built-in or imported dataset."""
    if name not in (names := list_dataset_names()):
        raise InputError(f"Unknown dataset {name!r}. Choose from: {', '.join(names)}.")


def get_dataset_status(name: str) -> str:
    """Return "ready", "to prepare" (from local sources), "to download" or "manual download"."""
    if get_prepared_path(name).exists():
        return "ready"
    missing_files = [file for file in DATASETS[name].files if not find_source_file(file)]
    if not missing_files:
        return "to prepare"
    return "to download" if missing_files[0].urls else "manual download"


def fetch_dataset(name: str, *, retry_categories: bool = False) -> DatasetInfo:
    """Ensure that the dataset `name` is at `get_prepared_path(name)`, and describe it.

    Categories from a separate file are optional. They are fetched when the dataset is prepared, and
    afterwards with `retry_categories`.
    """
    check_dataset_name(name)
    path = get_prepared_path(name)
    is_new = not path.exists()
    info = _prepare_built_in(name) if is_new else read_info(path)
    metadata = DATASETS[name].metadata if name in DATASETS and info.origin == "published" else None
    if metadata and (is_new or retry_categories) and not has_column(path, CATEGORY):
        try:
            add_categories(path, read_categories(fetch_source_file(metadata)))
        except InputError as error:
            advice = f"Then run `isrbench data fetch {name}`."
            print(f"{name} has no categories for Figure 4. {error} {advice}", file=sys.stderr)
    return info


def _prepare_built_in(name: str) -> DatasetInfo:
    declaration = DATASETS[name]
    origin, recipe, files = declaration.origin, declaration.recipe, declaration.files
    paths = [fetch_source_file(file) for file in files]
    if declaration.read_stages:
        return prepare_dataset(
            declaration.read_stages(paths),
            name,
            origin=origin,
            max_length=recipe.max_length,
            recipe={"split": recipe.split, "source": declaration.source},
            dropped={},
        ).save()
    provenance = {"source": declaration.source}
    prepared, _ = stage_log(paths, name, origin, declaration.layout, recipe, provenance)
    info = prepared.dataset.info
    has_checksums = all(file.get_checksum(path) for file, path in zip(files, paths, strict=True))
    info.recipe["verified"] = has_checksums or info.rows_read == declaration.rows
    return prepared.save()
