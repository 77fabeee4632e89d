"""Staging a generated log in raw YOOCHOOSE's layout, at a tenth of its size and at its size."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

CHUNK_SIZE = 1_100_000
IMPORT_SCRIPT = """
import sys
from isrbench.datasets.importing import import_log
info = import_log(sys.argv[1], "generated", like="yoochoose")
from isrbench.bench.evaluation.profiling import get_peak_rss_mb
print(sum(info.stage_events) + sum(info.dropped.values()), get_peak_rss_mb())
"""


def write_clicks(path, row_count):
    """Sessions of 3.6 clicks over 183 days, on 52,000 items."""
    rng = np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        for start in range(0, row_count, CHUNK_SIZE):
            sessions = (rng.random(CHUNK_SIZE) < 1 / 3.6).cumsum()
            start_times = rng.integers(183 * 86_400_000, size=CHUNK_SIZE)[sessions]
            times = (
                np.datetime64("2014-04-01", "ms")
                + start_times
                + rng.integers(600_000, size=CHUNK_SIZE)
            )
            text = pc.replace_substring(pa.array(times).cast(pa.string()), " ", "T")
            items = 214_500_000 + (52_000 * rng.random(CHUNK_SIZE) ** 4).astype(int)
            columns = [
                start + sessions,
                pc.binary_join_element_wise(text, "Z", ""),
                items,
                items % 9,
            ]
            pyarrow.csv.write_csv(pa.table(columns, names=list("abcd")), file, options)


@pytest.mark.parametrize("row_count", [3 * CHUNK_SIZE, 30 * CHUNK_SIZE])
def test_staging(row_count, measure, report, tmp_path, monkeypatch):
    monkeypatch.setenv("ISRBENCH_DATA", str(tmp_path))
    path, output = tmp_path / "clicks.dat", []
    write_clicks(path, row_count)

    def run_import():
        output.extend(subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT, path]).split())

    seconds = measure("staging", str(row_count), run_import, rounds=1, warmup_rounds=0)
    path.unlink()
    assert int(output[0]) == row_count
    report(f"Staging {row_count:,} raw clicks", f"{seconds:.1f} s, {float(output[1]):,.0f} MB")
