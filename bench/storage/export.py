"""Records as one long table, with a row for each run and stage."""

import json
from collections.abc import Sequence

import pandas as pd
from pydantic import JsonValue

from ...baselines.method import INCREMENTAL
from ...baselines.registry import METHODS
from .format import Header, Record
from .retention import compute_continual_accuracy
from .versions import select_latest_revisions


def get_setting(header: Header, key: str) -> JsonValue:
    """Return the value of the setting `key` in the run of `header`, or None if it has none."""
    # `settings` omits the default schedule, and any setting that is newer than the record.
    defaults: dict[str, JsonValue] = {"update_every": 1} if header.protocol == INCREMENTAL else {}
    method = None if header.source else METHODS.get(header.method)
    if method and (field := method.settings_type.model_fields.get(key)):
        defaults[key] = field.default
    return (defaults | header.settings | header.changes).get(key)


def build_stage_frame(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row for each stage of `records`, with the columns of `isrbench export`."""
    current_ids = {record.header.run_id for record in select_latest_revisions(records)}
    frame = pd.DataFrame(
        {
            "dataset": record.header.dataset.name,
            "method": record.header.method,
            "seed": record.header.seed,
            "stage": stage.stage,
            **stage.metrics,
            **{f"sampled_{name}": value for name, value in stage.sampled_metrics.items()},
            "test_cases": stage.test_cases,
            **stage.training.model_dump(exclude={"loss_curve", "validation_curve"}),
            **stage.cost.model_dump(exclude={"peak_rss_source"}),
            **stage.environment.model_dump(include={"cpu", "gpu", "threads", "commit"}),
            "shared_base": stage.shared_base,
            "origin": record.header.dataset.origin,
            "changes": json.dumps(record.header.changes),
            "protocol": record.header.protocol,
            "content_hash": record.header.dataset.content_hash,
            "revision": record.header.revision,
            "cell": record.header.run_id,
            "tuned": bool(record.header.tuned),
            "source": record.header.source,
            "superseded": record.header.run_id not in current_ids,
            "shared_gpu": stage.environment.shared_gpu,
            "peak_rss_source": stage.cost.peak_rss_source,
            "is_stale": stage.is_stale,
            "coverage": stage.coverage,
            "cold_start_share": stage.cold_start_share,
            **accuracy._asdict(),
        }
        for record in records
        for index, accuracy in compute_continual_accuracy(record).items()
        for stage in [record.stages[index]]
    )
    started = [record.header for record in records if record.stages]
    for key in sorted({key for header in started for key in header.changes}):
        values = frame["cell"].map({header.run_id: get_setting(header, key) for header in started})
        if values.dtype == object and pd.api.types.infer_dtype(values) != "boolean":
            values = values.map(json.dumps, na_action="ignore")  # Parquet has no mixed columns.
        frame[f"setting_{key}" if key in frame else key] = values
    return frame
