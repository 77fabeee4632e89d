"""Imports a plugin's local modules from pinned text, into a namespace of their own.

Each plugin's modules are loaded as `isrbench_plugin_N.NAME`. Two plugins may therefore each have
a `utils.py`, and a module that was edited is never served from `sys.modules`.
"""

import ast
import builtins
import importlib
import itertools
import linecache
import sys
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

NAMESPACE_PREFIX = "isrbench_plugin_"
# Their types cross the plugin interface, so even an editable install must not be loaded twice.
_SHARED_PACKAGES = frozenset({"__main__", "isrbench", "numpy", "pydantic", "torch"})
_namespace_indices = itertools.count()


@dataclass(frozen=True)
class ModuleSource:
    """The text of one module.

    Attributes:
        path: The file that `text` was read from. None for a namespace package.
        text: The source code, with universal newlines.
        search_paths: A package's `__path__`. None for a plain module.
    """

    path: str | None
    text: str
    search_paths: tuple[str, ...] | None = None


def read_module(path: str | None, search_paths: Sequence[str] | None = None) -> ModuleSource:
    """Read `path` in the encoding that Python would use. The parameters are `ModuleSource`'s."""
    text = ""
    if path:
        with tokenize.open(path) as file:
            text = file.read()
    return ModuleSource(path, text, None if search_paths is None else tuple(search_paths))


def find_top_level_spec(name: str) -> ModuleSpec | None:
    """Find the module `name` as `import` would, but without consulting `sys.modules`."""
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def is_installed(name: str) -> bool:
    """Whether the top-level module `name` is in the standard library or a non-editable install."""
    if name in sys.stdlib_module_names or name in _SHARED_PACKAGES:
        return True
    if not (spec := find_top_level_spec(name)):
        return False
    paths = spec.submodule_search_locations or filter(None, [spec.origin])
    return any(
        root.name in ("site-packages", "dist-packages") or any(root.glob("*.dist-info"))
        for root in (Path(path).parent for path in paths)
    )


class PluginImporter(MetaPathFinder, Loader):
    """The finder and loader of one plugin's namespace.

    Args:
        modules: The modules pinned so far, by their names without the namespace.
        local_names: The top-level names that absolute imports resolve to `modules`.
        directory: Where to look for further modules, before `sys.path`. They are read and pinned
            on their first import, until `freeze_modules` is called. None starts frozen.
    """

    def __init__(
        self,
        modules: Mapping[str, ModuleSource],
        local_names: Sequence[str] = (),
        directory: Path | None = None,
    ) -> None:
        self.modules = dict(modules)
        self.local_names = set(local_names)
        self._directory = directory
        self._external_names: set[str] = set()
        self.namespace = f"{NAMESPACE_PREFIX}{next(_namespace_indices)}"
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            import_module=self._import_dynamically,
            __getattr__=lambda name: getattr(importlib, name),
        )
        root_spec = ModuleSpec(self.namespace, None, is_package=True)
        sys.modules[self.namespace] = module_from_spec(root_spec)
        sys.meta_path.insert(0, self)

    def import_module(self, name: str) -> ModuleType:
        """Import the plugin's module `name`."""
        return importlib.import_module(f"{self.namespace}.{name}")

    def freeze_modules(self) -> None:
        """Pin the modules whose import statements have not run yet, and stop reading files."""
        scanned: set[str] = set()
        while pending := sorted(self.modules.keys() - scanned):
            scanned.update(pending)
            for name in pending:
                for imported_name in self._list_local_imports(name):
                    self._pin_module(imported_name)
        self._directory = None

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec of `fullname` if it is a source module of this namespace."""
        namespace, _, name = fullname.partition(".")
        if namespace != self.namespace:
            return None
        if not (source := self._pin_module(name)):
            if _is_source(PathFinder.find_spec(name.rpartition(".")[2], path)):
                raise _create_unpinned_error(name)
            return None  # missing, or an extension module, which the standard finder loads
        spec = ModuleSpec(fullname, self, origin=source.path)
        spec.has_location = source.path is not None
        if source.search_paths is not None:
            spec.submodule_search_locations = list(source.search_paths)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Run the pinned text of `module`, with imports redirected to this namespace."""
        source = self.modules[module.__name__.partition(".")[2]]
        if source.path:
            # Tracebacks then show the text that ran, on any machine.
            lines = source.text.splitlines(keepends=True)
            linecache.cache[source.path] = 0, None, lines, source.path
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import_statically}
            exec(compile(source.text, source.path, "exec"), vars(module))

    def _import_statically(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """The `__import__` of the plugin's modules."""
        if level or not self._is_local(name):
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._importlib if module is importlib else module
        module = builtins.__import__(f"{self.namespace}.{name}", fromlist=fromlist)
        return module if fromlist else self.import_module(name.partition(".")[0])

    def _import_dynamically(self, name: str, package: str | None = None) -> ModuleType:
        """The `importlib.import_module` of the plugin's modules."""
        name = resolve_name(name, package)
        return self.import_module(name) if self._is_local(name) else importlib.import_module(name)

    def _is_local(self, name: str) -> bool:
        """Whether an absolute import of `name` resolves to the plugin's namespace."""
        top_name = name.partition(".")[0]
        if top_name in self.local_names:
            return True
        if top_name in self._external_names or top_name == self.namespace:
            return False
        if is_installed(top_name):
            self._external_names.add(top_name)
        elif self._directory and self._pin_module(top_name):
            self.local_names.add(top_name)
        elif _is_source(find_top_level_spec(top_name)):
            raise _create_unpinned_error(top_name)
        return top_name in self.local_names

    def _pin_module(self, name: str) -> ModuleSource | None:
        """Return the source of `name`, reading it and its parent packages unless frozen."""
        if name in self.modules or not self._directory:
            return self.modules.get(name)
        parent_name, _, child_name = name.rpartition(".")
        if parent_name:
            parent = self._pin_module(parent_name)
            spec = PathFinder.find_spec(child_name, list((parent and parent.search_paths) or []))
        else:
            spec = PathFinder.find_spec(name, [str(self._directory)])
            # As in `import`, a namespace package has the lowest priority.
            if not (_is_source(spec) or is_installed(name)):
                spec = find_top_level_spec(name) or spec
        if spec and (_is_source(spec) or spec.origin is None):
            self.modules[name] = read_module(spec.origin, spec.submodule_search_locations)
        return self.modules.get(name)

    def _list_local_imports(self, name: str) -> Iterator[str]:
        """Yield the local names that the import statements of the module `name` may load."""
        source = self.modules[name]
        package_parts = name.split(".")[: -1 if source.search_paths is None else None]
        for node in ast.walk(ast.parse(source.text, source.path or name)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names if self._is_local(alias.name))
            elif isinstance(node, ast.ImportFrom):
                parts = [node.module] if node.module else []
                if node.level:
                    parts = package_parts[: max(len(package_parts) + 1 - node.level, 0)] + parts
                if node.level or self._is_local(parts[0]):
                    yield from (".".join([*parts, alias.name]) for alias in node.names)


def _is_source(spec: ModuleSpec | None) -> bool:
    return bool(spec and spec.origin and spec.origin.endswith(".py"))


def _create_unpinned_error(name: str) -> RuntimeError:
    # Not an ImportError, which the plugin might catch to take a fallback silently.
    return RuntimeError(
        f"The local module {name!r} was not found when the run started, so the run's id does not "
        "cover its source. Import it at the top of the file."
    )
