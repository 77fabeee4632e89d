"""Imports run one way: a module imports only from its own component or from a lower layer."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# From the top down. Components on one line may not import each other.
LAYERS = """
    bench.cli
    bench.api
    bench.gate  bench.tuning  bench.contract  bench.models
    bench.experiments
    bench.runner  bench.rendering
    bench.analysis
    bench.matrix  bench.plugin_names  bench.small_demo
    bench.run_spec
    bench.evaluation
    bench.storage
    bench.defaults  bench.extras  bench.system
    baselines
    datasets
"""
DEPTHS = {name: depth for depth, line in enumerate(LAYERS.splitlines()) for name in line.split()}


def get_component(module):
    parts = module.removeprefix("isrbench.").split(".")
    return ".".join(parts[:2]) if parts[0] == "bench" else parts[0]


def list_imported_modules(code, package):
    """Yield the absolute names that `code` imports, inside functions too."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def find_violations(path, code):
    """Return the components that `code`, the text of the relative `path`, must not import."""
    package = ".".join(["isrbench", *path.parent.parts])
    importer = get_component(f"{package}.{path.stem}")
    modules = list_imported_modules(code, package)
    imported = {get_component(module) for module in modules if module.startswith("isrbench.")}
    return {name for name in imported - {importer} if DEPTHS[name] <= DEPTHS[importer]}


def test_no_module_imports_upwards():
    paths = [p for name in ("bench", "baselines", "datasets") for p in (ROOT / name).rglob("*.py")]
    violations = {
        f"{path.relative_to(ROOT)} imports {component}"
        for path in paths
        for component in find_violations(path.relative_to(ROOT), path.read_text("utf-8"))
    }
    assert paths
    assert sorted(violations) == []


@pytest.mark.parametrize(
    ("path", "code", "expected"),
    [
        ("bench/api.py", "from .cli.options import Results", {"bench.cli"}),
        ("bench/runner/plan.py", "def f():\n from .. import rendering", {"bench.rendering"}),
        ("datasets/store.py", "import isrbench.baselines.method", {"baselines"}),
        ("bench/runner/plan.py", "from . import process\nfrom ..storage import store", set()),
    ],
)
def test_a_violation_is_detected(path, code, expected):
    assert find_violations(Path(path), code) == expected
