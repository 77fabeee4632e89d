"""The hardware and software that a stage ran on."""

import json
import platform
import subprocess
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path

import torch

from ..storage.format import Environment

_LIBRARIES = ("isrbench", "torch", "numpy", "pyarrow")


@cache
def describe_environment(device: torch.device) -> Environment:
    """Return the environment of this process, which computes on `device`."""
    return Environment(
        cpu=str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine()),
        instructions=torch.backends.cpu.get_cpu_capability(),
        gpu=torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        threads=torch.get_num_threads(),
        system=f"{platform.system()} {platform.machine()}",
        commit=_get_commit(),
        versions={"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
    )


def _get_commit() -> str | None:
    """Return the commit of the checkout that holds this file, or of pip's git URL."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        try:
            return subprocess.check_output(command, cwd=root, text=True).strip()
        except (OSError, subprocess.CalledProcessError):
            return None
    origin = json.loads(distribution("isrbench").read_text("direct_url.json") or "{}")
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit
