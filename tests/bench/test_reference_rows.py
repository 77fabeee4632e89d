"""Reference rows cover the same updates as the table in which they appear."""

from pathlib import Path

from records import VALUES, get_column, make_synthetic_record, replace_header

from isrbench.bench.analysis import grouping
from isrbench.bench.experiments import reproduce
from isrbench.bench.rendering.table import Table
from isrbench.bench.storage.store import Store


def test_reference_rows_keep_their_values_when_a_run_fails_before_its_last_update(monkeypatch):
    unfinished = make_synthetic_record("ewc", VALUES[:2])
    plugin = replace_header(unfinished, method="mine", label="Mine", source="digest")
    reference, tables = make_synthetic_record("finetune", VALUES), []
    monkeypatch.setattr(grouping, "load_reference_records", lambda: [reference])
    monkeypatch.setattr(reproduce, "read_results", lambda plan: [plugin])
    monkeypatch.setattr(Table, "print", lambda table: tables.append(table))

    request = reproduce.Request([], [], [0], {}, None, Store(Path("results")), resources=None)
    reproduce.print_accuracy(None, request)
    (table,) = tables
    cells = dict(zip(get_column(table, "Method"), get_column(table, "Recall@20"), strict=True))
    assert (str(cells["Finetune (reference)"]), cells["Mine"]) == ("0.3500", "not run")
