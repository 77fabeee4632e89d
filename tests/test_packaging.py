"""The wheel holds the whole source tree, under one top-level name."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGED_DIRECTORIES = ("baselines", "bench", "datasets", "results")


def test_the_wheel_holds_every_source_file_and_no_local_result():
    ignore = shutil.ignore_patterns("__pycache__", ".*", "local")
    for directory in PACKAGED_DIRECTORIES:
        shutil.copytree(ROOT / directory, directory, ignore=ignore)
    expected = {f"isrbench/{path}" for path in Path().rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    Path("results/local/demo").mkdir(parents=True)
    Path("results/local/demo/run.jsonl").touch()

    script = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)

    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
