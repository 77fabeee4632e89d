"""The tables that the `data` commands print."""

from ...datasets.declarations import DATASETS
from ...datasets.registry import get_dataset_status, list_dataset_names
from ...datasets.staged import DatasetInfo, StagedDataset
from ...datasets.store import get_data_directory, get_prepared_path, read_dataset, read_info
from ..rendering.table import Table


def build_dataset_list() -> Table:
    """Return a table of every dataset's status, size, source and terms."""
    rows = []
    for name in list_dataset_names():
        status = get_dataset_status(name)
        size, source, terms = "", "imported", "your own"
        if declaration := DATASETS.get(name):
            size, source, terms = declaration.size, declaration.source, declaration.terms
            source += " (synthetic)" if declaration.origin == "synthetic" else ""
        if status == "ready":
            size = f"{sum(read_info(get_prepared_path(name)).stage_events):,} events"
        rows.append([name, status, size, source, terms])
    header = ["Dataset", "State", "Size", "Source", "Terms"]
    return Table("Datasets", header, rows, [f"Stored in {get_data_directory()}"], text_columns=5)


def print_dataset_tables(info: DatasetInfo) -> None:
    """Print the kept and dropped rows, and the stages, of the prepared dataset `info`."""
    dataset = read_dataset(get_prepared_path(info.name))
    _build_row_table(dataset).print()
    _build_stage_table(dataset).print()


def _build_row_table(dataset: StagedDataset) -> Table:
    info = dataset.info
    counts = {
        "read": info.rows_read,
        **{f"dropped: {reason}": count for reason, count in info.dropped.items()},
        "kept": sum(info.stage_events),
    }
    options = (f"{k}={v}" for k, v in info.recipe.items() if k not in ("filters", "cuts"))
    notes = [f"Recipe: {', '.join(options)}. Content hash: {info.content_hash[:16]}."]
    if info.origin != "imported":
        from ..experiments.sa_caisr.table1 import list_dataset_caveats  # slow: imports PyTorch

        notes += list_dataset_caveats(dataset)
    rows = [[label, f"{count:,}"] for label, count in counts.items()]
    return Table(f"{info.label}: {info.stages} stages", ["Rows", ""], rows, notes)


def _build_stage_table(dataset: StagedDataset) -> Table:
    """Its dates and case counts expose a misread time or a low `max_length`."""
    info, rows = dataset.info, []
    for index, event_count in enumerate(info.stage_events):
        time_range = dataset.get_time_range(index)
        times = [str(time.astype("M8[m]")) for time in time_range] if time_range else ["", ""]
        is_trained = info.is_incremental and index < info.stages - 1
        is_tested = info.is_incremental and index > 0
        training_count = f"{len(dataset.get_stage(index, seed=0).train):,}" if is_trained else ""
        test_count = f"{len(dataset.get_test_cases(index - 1)):,}" if is_tested else ""
        share = f"{dataset.compute_cold_start_share(index - 1):.1%}" if is_tested else ""
        rows.append([str(index), *times, f"{event_count:,}", training_count, test_count, share])
    header = ["Stage", "From (UTC)", "To", "Events", "Training cases", "Test cases", "Cold start"]
    notes = [
        f"A user gives at most {info.max_length} events to a stage's cases.",
        "Cold start: the share of events on items that no earlier stage has. Tests drop them.",
    ]
    return Table("Stages", header, rows, notes * info.is_incremental, text_columns=3)
