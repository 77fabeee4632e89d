"""The committed values that the regression gate compares with."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...datasets.files import write_file
from ..analysis.published import PACKAGED_RESULTS_DIRECTORY
from ..runner.display import print_message


def read_baseline(name: str) -> dict[str, Any]:
    """Return the baseline of the tier `name`, by run name."""
    baseline: dict[str, Any] = json.loads(_get_baseline_path(name).read_text())
    return baseline


def write_baseline(name: str, values_by_run: Mapping[str, Any]) -> None:
    """Write the baseline of the tier `name`, one run to a line so that a diff shows each change."""
    lines = (f"{json.dumps(run)}: {json.dumps(values)}" for run, values in values_by_run.items())
    path = _get_baseline_path(name)
    write_file(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())
    print_message(f"Wrote {path}")


def _get_baseline_path(name: str) -> Path:
    return PACKAGED_RESULTS_DIRECTORY / "gate" / f"{name}.json"
