"""Every shipped record of a built-in method must still count as finished work."""

import pytest

from isrbench.baselines.registry import METHODS
from isrbench.bench.analysis.published import PACKAGED_RESULTS_DIRECTORY
from isrbench.bench.run_spec import RunSpec
from isrbench.bench.storage.store import Store


@pytest.mark.parametrize("directory", ["reference", "demo"])
def test_shipped_records_keep_their_ids(directory):
    store = Store(PACKAGED_RESULTS_DIRECTORY / directory)
    for record in store.require_records():
        header = record.header
        method = METHODS[header.method]
        run_spec = RunSpec.from_overrides(header.dataset, method, header.seed, header.changes)
        assert run_spec.id == header.cell
        assert store.read_record(run_spec.header).stages == record.stages
