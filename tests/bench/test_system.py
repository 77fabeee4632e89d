"""Differences between operating systems."""

import resource
from pathlib import Path
from types import SimpleNamespace

import pytest
from builders import make_method
from records import get_small_dataset

from isrbench.bench import api
from isrbench.bench.cli.main import main
from isrbench.bench.evaluation import profiling
from isrbench.bench.evaluation.stage_evaluation import run_stage


@pytest.mark.parametrize(
    ("status", "platform", "expected"),
    [
        ("VmRSS:\t 1024 kB\nVmHWM:\t 3072 kB\n", "linux", (3, "VmHWM")),
        ("VmRSS:\t 1024 kB\n", "linux", (2048, "getrusage")),
        (None, "darwin", (2, "getrusage")),
    ],
)
def test_the_peak_rss_is_recorded_with_its_source(status, platform, expected, monkeypatch):
    if status:
        Path("status").write_text(status)
    monkeypatch.setattr(profiling, "_STATUS_PATH", Path("status"))
    monkeypatch.setattr(profiling, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(resource, "getrusage", lambda _: SimpleNamespace(ru_maxrss=2**21))
    cost = run_stage(make_method("popularity"), get_small_dataset(), 0).cost
    assert (cost.peak_rss_mb, cost.peak_rss_source) == expected


def test_windows_is_refused_with_the_supported_systems(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    with pytest.raises(SystemExit, match="Linux and macOS"):
        main()
    with pytest.raises(api.InputError, match="Linux and macOS"):
        api.run("demo", "popularity")
