"""Loads a user's class, given as `FILE.py:CLASS` or `module:Class`, and identifies its source.

A plugin is a method or a sequence encoder. This module imports no training code, because the
backbones import it.
"""

__lazy_modules__ = ["torch"]

import hashlib
import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from torch import nn

from ..datasets.digests import hash_text
from ..datasets.errors import InputError
from .plugin_importer import (
    NAMESPACE_PREFIX,
    ModuleSource,
    PluginImporter,
    find_top_level_spec,
    is_installed,
    read_module,
)


@dataclass(frozen=True)
class PluginSource:
    """A plugin's source as it was when a run started. Workers load the class from this alone.

    Attributes:
        reference: `FILE.py:CLASS` or `module:Class`, as the user gave it.
        module_name: The module that has the class.
        digest: Identifies the class name and all of the source, but no path.
        modules: The local modules by name. Empty for an installed package, which workers import.
        local_names: The top-level names that absolute imports resolve to `modules`.
    """

    reference: str
    module_name: str
    digest: str
    modules: dict[str, ModuleSource] = field(default_factory=dict, hash=False, repr=False)
    local_names: tuple[str, ...] = ()

    @property
    def class_name(self) -> str:
        """The part of `reference` after the colon."""
        return self.reference.rpartition(":")[2]

    @property
    def short_name(self) -> str:
        """`reference` without its directories."""
        return f"{Path(self.reference.rpartition(':')[0]).name}:{self.class_name}"

    @property
    def path(self) -> str | None:
        """The absolute path of the file of `module_name`. None for an installed package."""
        return self.modules[self.module_name].path if self.modules else None


_classes: dict[PluginSource, type] = {}
_latest_sources: dict[tuple[Path, str], PluginSource] = {}  # by directory and reference
_pinned_encoders: dict[str, PluginSource] = {}
_installed_digests: dict[str, str] = {}  # of the packages that this process has imported
_loading_references: set[str] = set()


def read_plugin(reference: str) -> PluginSource:
    """Load the class that `reference` names, and pin every local module that it imports.

    Raises:
        InputError: If `reference` is malformed, or its module cannot be loaded.
    """
    location, _, class_name = reference.rpartition(":")
    is_file = location.endswith(".py")
    is_module = all(part.isidentifier() for part in location.split("."))
    if not (class_name.isidentifier() and (is_file or is_module)):
        raise InputError(
            f"Invalid reference {reference!r}: expected FILE.py:CLASS or module:Class."
        )
    importlib.invalidate_caches()
    if not is_file and is_installed(location.partition(".")[0]):
        return PluginSource(reference, location, _hash_installed(location, class_name))

    key = Path.cwd(), reference
    if key not in _latest_sources or _has_changed(_latest_sources[key]):
        _latest_sources[key] = _read_local_plugin(reference, is_file)
    return _latest_sources[key]


def load_class(source: PluginSource) -> type:
    """Return the class of `source`. Runs the pinned text, so an edit during a run has no effect."""
    if source not in _classes:
        with _report_load_errors(source.reference):
            if source.modules:
                importer = PluginImporter(source.modules, source.local_names)
                module = importer.import_module(source.module_name)
            elif _hash_installed(source.module_name, source.class_name) == source.digest:
                module = importlib.import_module(source.module_name)
            else:
                raise InputError("the installed package differs from the one that started the run")
        _classes[source] = _get_class(vars(module), source)
    return _classes[source]


def pin_encoder(source: PluginSource) -> str:
    """Validate the encoder of `source`, and return its pinned reference.

    A pinned reference holds the source's digest and no path. It is the value of the `backbone`
    setting from the start of a run, so every id that is computed from the settings covers it.
    """
    encoder_type = load_class(source)
    if not issubclass(encoder_type, nn.Module):
        raise InputError(f"The backbone {source.reference} must be a subclass of torch.nn.Module.")
    for name, parameters in ("__init__", "width, max_length"), ("forward", "embeddings, mask"):
        function = getattr(encoder_type, name)
        try:
            inspect.signature(function).bind("self", *parameters.split())
            is_valid = function is not getattr(nn.Module, name)
        except TypeError:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"The backbone {source.reference} must define {name}(self, {parameters})."
            )
    pinned_reference = f"{source.class_name}:sha256-{source.digest}"
    _pinned_encoders[pinned_reference] = source
    return pinned_reference


def get_encoder_source(reference: str) -> PluginSource:
    """Return the source of a pinned `reference`. Any other reference is read from its files."""
    return _pinned_encoders.get(reference) or read_plugin(reference)


def load_encoder(reference: str) -> type[nn.Module]:
    """Return a user's sequence encoder.

    Args:
        reference: `FILE.py:CLASS`, `module:Class`, or a result of `pin_encoder`.

    Raises:
        InputError: If the class cannot be loaded, or does not have an encoder's signatures.
    """
    source = get_encoder_source(reference)
    pin_encoder(source)
    return load_class(source)


def format_user_error(error: BaseException) -> str:
    """Format `error` on one line, with the innermost plugin line that led to it."""
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    message = re.sub(rf"{NAMESPACE_PREFIX}\d+\.", "", message)
    if re.search(r", line \d+\)$", message):  # a SyntaxError, or an error that was formatted before
        return message
    exception: BaseException | None = error
    while exception:
        for frame, line_number in reversed(list(traceback.walk_tb(exception.__traceback__))):
            if _is_plugin_frame(frame):
                return f"{message} ({_format_location(frame.f_code.co_filename, line_number)})"
        exception = exception.__cause__
    return " ".join([message, *getattr(error, "__notes__", [])])


@contextmanager
def annotate_plugin_errors(*, enabled: bool = True) -> Iterator[None]:
    """If `enabled`, add a note to any error that names the plugin line that returned last.

    An invalid return value, such as a loss that is no scalar, raises with no plugin line in its
    traceback. This profiles every call, so it is too slow for a full run.
    """
    location: tuple[str, int] | None = None

    def record_return(frame: FrameType, event: str, _: object) -> None:
        nonlocal location
        if event == "return" and _is_plugin_frame(frame):
            location = frame.f_code.co_filename, frame.f_lineno

    previous_profiler = sys.getprofile()
    sys.setprofile(record_return if enabled else previous_profiler)
    try:
        yield
    except Exception as error:
        if location:
            error.add_note(f"(after {_format_location(*location)})")
        raise
    finally:
        sys.setprofile(previous_profiler)


def _is_plugin_frame(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package.startswith(NAMESPACE_PREFIX) or package in _installed_digests


def _format_location(filename: str, line_number: int) -> str:
    path, directory = Path(filename), Path.cwd()
    path = path.relative_to(directory) if path.is_relative_to(directory) else path
    return f"{path}, line {line_number}"


def _read_local_plugin(reference: str, is_file: bool) -> PluginSource:
    location, _, class_name = reference.rpartition(":")
    module_name, directory, modules = location, Path.cwd(), {}
    if is_file:
        path = Path(location).expanduser().absolute()
        module_name, directory = path.stem.replace(".", "_"), path.parent
        try:
            modules[module_name] = read_module(str(path))
        except (OSError, SyntaxError, UnicodeError) as error:
            raise InputError(f"Cannot read {location}: {error}") from error

    importer = PluginImporter(modules, directory=directory)
    original_path = sys.path.copy()
    try:
        with _report_load_errors(reference):
            module = importer.import_module(module_name)
            importer.freeze_modules()
    finally:
        sys.path[:] = original_path  # one plugin's additions must not resolve another's imports

    texts = {name: each.text for name, each in importer.modules.items() if each.path}
    text = texts.pop(module_name, "") + "".join(f"\0{n}\0{t}" for n, t in sorted(texts.items()))
    source = PluginSource(
        reference,
        module_name,
        _compute_digest(class_name, text),
        importer.modules,
        tuple(sorted(importer.local_names)),
    )
    _classes.setdefault(source, _get_class(vars(module), source))
    return source


def _has_changed(source: PluginSource) -> bool:
    try:
        return any(read_module(each.path).text != each.text for each in source.modules.values())
    except (OSError, SyntaxError, UnicodeError):
        return True


def _hash_installed(module_name: str, class_name: str) -> str:
    """Hash every Python file of the installed top-level package of `module_name`."""
    package = module_name.partition(".")[0]
    if not (spec := find_top_level_spec(package)):
        raise InputError(f"The package {package!r} is not installed.")
    if package == "isrbench" or package in sys.stdlib_module_names:
        raise InputError(f"{module_name}:{class_name} is not a plugin. Subclass it in a file.")
    package_hash = hashlib.sha256()
    for root in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            package_hash.update(f"\0{path.relative_to(root.parent)}\0".encode() + path.read_bytes())
    package_digest = package_hash.hexdigest()
    if _installed_digests.setdefault(package, package_digest) != package_digest:
        raise InputError(f"The package {package!r} changed after it was imported. Restart Python.")
    return _compute_digest(class_name, f"{module_name}\n{package_digest}")


def _compute_digest(class_name: str, text: str) -> str:
    return hash_text(f"{class_name}\n{text}")


def _get_class(namespace: Mapping[str, object], source: PluginSource) -> type:
    """Return the class of `source` from a module's `namespace`, if the plugin defines it."""
    prefix = NAMESPACE_PREFIX if source.modules else source.module_name.partition(".")[0]
    classes = {
        name: value
        for name, value in namespace.items()
        if isinstance(value, type) and value.__module__.startswith(prefix)
    }
    if source.class_name not in classes:
        raise InputError(
            f"{source.reference.rpartition(':')[0]} defines no class {source.class_name}. "
            f"It defines: {', '.join(classes) or 'none'}."
        )
    return classes[source.class_name]


@contextmanager
def _report_load_errors(reference: str) -> Iterator[None]:
    if reference in _loading_references:
        raise InputError(
            "it starts a run when it is imported. Put that under `if __name__ == '__main__':`"
        )
    _loading_references.add(reference)
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {reference}: {format_user_error(error)}") from error
    finally:
        _loading_references.remove(reference)
