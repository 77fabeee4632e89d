"""Loading and identifying a user's class, in the test's own process."""

import importlib
import shutil
import sys
from pathlib import Path
from uuid import uuid4

import pytest
from commands import save_examples, write_files
from pydantic import TypeAdapter

from isrbench.baselines import plugins
from isrbench.baselines.plugins import PluginSource, load_class, load_encoder, read_plugin
from isrbench.baselines.registry import find_method, find_methods
from isrbench.bench.run_spec import RunSpec
from isrbench.datasets.errors import InputError
from isrbench.datasets.staged import DatasetInfo

IMPORTS = "import torch\nfrom isrbench.baselines import *\n"
INFO = DatasetInfo(
    name="toy",
    origin="imported",
    content_hash="abc",
    stage_events=[9] * 4,
    max_length=50,
    recipe={},
)
GETTER = "\nclass M:\n    def get_value():\n        return {}\n"
LAZY_GETTER = "class M:\n    def get_value():\n        {}\n        return VALUE\n"
# Each case: the entry file `src/m.py`, the file that defines VALUE, and any other files.
IMPORT_FORMS = {
    "import": ("import helper" + GETTER.format("helper.VALUE"), "src/helper.py", {}),
    "from": ("from helper import VALUE" + GETTER.format("VALUE"), "src/helper.py", {}),
    "star": ("from helper import *" + GETTER.format("VALUE"), "src/helper.py", {}),
    "relative": ("from . import json" + GETTER.format("json.VALUE"), "src/json.py", {}),
    "namespace": ("import a.b.c" + GETTER.format("a.b.c.VALUE"), "src/a/b/c.py", {}),
    "alias": ("import a.b as b" + GETTER.format("b.VALUE"), "src/a/b.py", {}),
    "lazy": (LAZY_GETTER.format("from a.b import VALUE"), "src/a/b.py", {}),
    "lazy-transitive": (
        LAZY_GETTER.format("from a import VALUE"),
        "src/a/d.py",
        {"src/a/__init__.py": "from .b.c import VALUE", "src/a/b/c.py": "from ..d import VALUE"},
    ),
    "cyclic": (
        "import a" + GETTER.format("a.b.VALUE"),
        "src/b.py",
        {"src/a.py": "import m, b"},
    ),
    "re-exported": (
        "from a import M",
        "src/b.py",
        {"src/a.py": "import b" + GETTER.format("b.VALUE")},
    ),
    "sys.path": (
        "import sys\nsys.path.append('lib')\n" + LAZY_GETTER.format("from helper import VALUE"),
        "lib/helper.py",
        {},
    ),
    "PYTHONPATH": ("import helper" + GETTER.format("helper.VALUE"), "on_path/helper.py", {}),
    "import_module": (
        "import importlib.util\nh = importlib.import_module('hel' + 'per')"
        + GETTER.format("h.VALUE"),
        "on_path/helper.py",
        {},
    ),
}


def load_as_worker(source, monkeypatch):
    """Load the class from the serialized `source`, with none cached."""
    monkeypatch.setattr(plugins, "_classes", {})
    monkeypatch.setattr(sys, "path", sys.path.copy())
    adapter = TypeAdapter(PluginSource)
    return load_class(adapter.validate_json(adapter.dump_json(source)))


@pytest.fixture
def installed_package(monkeypatch):
    """The name of a package in a site-packages directory. `methods.Child` extends `Parent`."""
    name = f"lab_{uuid4().hex}"
    methods = "class Parent(NeuralMethod): name = 'parent'\nclass Child(Parent): state=restore=id"
    write_files(
        {
            f"site-packages/{name}/__init__.py": "",
            f"site-packages/{name}/losses.py": "VALUE = 1",
            f"site-packages/{name}/methods.py": IMPORTS + methods,
        }
    )
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    return name


def test_single_file_methods_keep_their_released_ids():
    """The ids are release 0.3.3's. They cover the text, so the examples are unchanged too."""
    save_examples()
    write_files({"collections.py": "raise ValueError", "torch.py": "", "unused.py": ""})
    markov, anchored = (
        RunSpec.from_overrides(INFO, find_method(reference))
        for reference in ("markov.py:Markov", "anchored.py:Anchored")
    )
    assert (markov.id, anchored.id) == ("680b0aee317d1967", "d0d93374f91c3be0")
    assert anchored.base.id == "3ec7a9529bfd3993"


@pytest.mark.parametrize("form", IMPORT_FORMS)
def test_an_imported_file_is_identified_and_pinned(form, monkeypatch):
    entry, value_path, other_files = IMPORT_FORMS[form]
    monkeypatch.syspath_prepend(Path("on_path").absolute())
    write_files({"src/m.py": entry, value_path: "VALUE = 1", **other_files})
    first = read_plugin("src/m.py:M")
    write_files({"src/unused.py": ""})
    assert read_plugin("./src/m.py:M").digest == first.digest
    write_files({value_path: "VALUE = 2"})
    second = read_plugin("src/m.py:M")
    assert second.digest != first.digest

    for path in Path().rglob("*.py"):
        path.unlink()
    assert [load_class(source).get_value() for source in (first, second)] == [1, 2]
    assert [load_as_worker(source, monkeypatch).get_value() for source in (first, second)] == [1, 2]


def test_the_digest_ignores_paths_and_line_endings():
    write_files({"a/m.py": "import helper\nclass M: pass\n", "a/helper.py": "VALUE = 1\n"})
    shutil.copytree("a", "b: c")
    Path("b: c/m.py").rename("b: c/copy.v2.py")
    Path("b: c/helper.py").write_bytes(b"\xef\xbb\xbfVALUE = 1\r\n")
    assert read_plugin("a/m.py:M").digest == read_plugin("b: c/copy.v2.py:M").digest


def test_plugins_do_not_share_modules_of_one_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "helper", sys)  # as if a notebook had imported its own
    for directory, value in ("a", 1), ("b", 2):
        entry = LAZY_GETTER.format("from helper import VALUE")
        write_files({f"{directory}/m.py": entry, f"{directory}/helper.py": f"VALUE = {value}"})
    classes = [load_class(read_plugin(f"{directory}/m.py:M")) for directory in "ab"]
    assert [each.get_value() for each in classes] == [1, 2]
    assert sys.modules["helper"] is sys


def test_a_file_may_be_named_after_the_library_that_it_wraps():
    write_files({"scipy.py": "import scipy" + GETTER.format("scipy")})
    assert load_class(read_plugin("scipy.py:M")).get_value() is importlib.import_module("scipy")


@pytest.mark.parametrize("name", ["helper", "package.helper"])
def test_a_local_module_outside_the_digest_is_never_imported(name, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    entry = "import importlib, package" + GETTER.format(f"importlib.import_module({name!r})")
    write_files({"m.py": entry, "helper.py": "", "package/helper.py": ""})
    with pytest.raises(RuntimeError, match=f"local module '{name}'"):
        load_class(read_plugin("m.py:M")).get_value()


def test_a_module_in_the_working_directory_is_pinned(monkeypatch):
    entry = "from ..common import VALUE" + GETTER.format("VALUE")
    write_files({"lab/__init__.py": "", "lab/common.py": "VALUE = 3", "lab/methods/m.py": entry})
    source = read_plugin("lab.methods.m:M")
    shutil.rmtree("lab")
    assert load_as_worker(source, monkeypatch).get_value() == 3


def test_an_installed_class_is_imported_and_identified_by_its_package(
    installed_package, monkeypatch
):
    references = [f"{installed_package}.methods:{name}" for name in ("Parent", "Child")]
    parent, child = find_methods(references)
    assert [(m.name, m.resumable) for m in (parent, child)] == [("parent", False), ("Child", True)]
    assert issubclass(child, sys.modules[f"{installed_package}.methods"].Child)

    source = child.source
    write_files({f"site-packages/{installed_package}/losses.py": "VALUE = 2"})
    with pytest.raises(InputError, match="Restart Python"):
        find_method(references[1])
    monkeypatch.setattr(plugins, "_installed_digests", {})  # as in a new process
    assert find_method(references[1]).source.digest != source.digest
    with pytest.raises(InputError, match="installed package differs"):
        load_as_worker(source, monkeypatch)


@pytest.mark.parametrize(
    ("code", "reference", "message"),
    [
        ("", "m.py", "FILE.py:CLASS"),
        ("", "a/m:M", "FILE.py:CLASS"),
        ("", "n.py:M", "Cannot read n.py"),
        ("", "missing.module:M", "No module named 'missing'$"),
        ("", "isrbench.baselines.strategies.ewc:EWC", "not a plugin"),
        ("class M(", "m.py:M", r"SyntaxError.*m.py, line 3"),
        ("import missing", "m.py:M", r"No module named 'missing' \(m.py, line 3\)"),
        ("import broken", "m.py:M", r"ZeroDivisionError.*\(broken.py, line 2\)"),
        ("raise SystemExit", "m.py:M", r"SystemExit.*\(m.py, line 3\)"),
        ("class N(NeuralMethod): pass", "m.py:M", "It defines: N"),
        ("", "m.py:NeuralMethod", "It defines: none"),
        ("class M: pass", "m.py:M", "subclass of Method"),
        ("class M(Method): pass", "m.py:M", "must define score and update"),
        ("class M(NeuralMethod): name = '../m'", "m.py:M", "Invalid method name"),
        ("class Finetune(NeuralMethod): pass", "m.py:Finetune", "is a built-in method"),
        ("class M(NeuralMethod): name = 'base'", "m.py:M", "is a built-in method"),
        ("class M(NeuralMethod): state = id", "m.py:M", "both state and restore"),
        ("class M(Method): update = score = state = id", "m.py:M", "both state and restore"),
        ("class M(NeuralMethod): settings_type = Settings", "m.py:M", "subclass of NeuralSettings"),
        ("class M(NeuralMethod): search_space = {'dropout': (0, 1)}", "m.py:M", "must be a Range"),
        (
            "class S(NeuralSettings): k: float = 1e999\nclass M(NeuralMethod): settings_type = S",
            "m.py:M",
            "M.k needs a finite default",
        ),
        (
            "class S(NeuralSettings): k: int\nclass M(NeuralMethod): settings_type = S",
            "m.py:M",
            "M.k needs a finite default",
        ),
        ("from isrbench.bench import api\napi.run('demo', 'm.py:M')", "m.py:M", "__main__"),
    ],
)
def test_an_invalid_method_is_refused(code, reference, message):
    write_files({"m.py": IMPORTS + code, "broken.py": "\n1 / 0"})
    with pytest.raises(InputError, match=message):
        find_method(reference)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("class E: pass", "subclass of torch.nn.Module"),
        ("class E(torch.nn.Module): pass", r"__init__\(self, width, max_length\)"),
        ("class E(torch.nn.Module):\n def __init__(self, width): ...", "__init__"),
        ("class E(torch.nn.Module):\n def __init__(self, a, b): ...", "forward"),
        ("class E(torch.nn.Linear): pass", r"forward\(self, embeddings, mask\)"),
    ],
)
def test_an_invalid_encoder_is_refused(code, message):
    write_files({"e.py": IMPORTS + code})
    with pytest.raises(InputError, match=message):
        load_encoder("e.py:E")


def test_two_methods_of_one_run_cannot_share_a_name():
    write_files({f"{x}.py": f"{IMPORTS}class M(NeuralMethod): {x} = 1" for x in "ab"})
    assert len(find_methods(["a.py:M", "./a.py:M"])) == 1
    with pytest.raises(InputError, match=r"a.py:M and b.py:M"):
        find_methods(["a.py:M", "b.py:M"])


def test_a_subclass_does_not_inherit_a_built_in_label():
    write_files(
        {"m.py": "from isrbench.baselines.strategies.ewc import EWC\nclass Mine(EWC): pass"}
    )
    assert (find_method("m.py:Mine").label, find_method("ewc").label) == ("Mine", "EWC")
