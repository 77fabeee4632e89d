"""Plans the runs that a target needs, then prints and writes its tables and figures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...baselines.registry import MethodType, find_methods
from ...datasets.declarations import PAPER_DATASETS
from ...datasets.errors import InputError
from ...datasets.preprocessing.recipe import MAX_STAGE_COUNT
from ...datasets.staged import DatasetInfo
from ...datasets.store import get_prepared_path, has_column, read_dataset
from ..analysis.grouping import add_reference_records
from ..matrix import Matrix, build_matrix, expand_matrix, fetch_all, resolve_overrides
from ..plugin_names import add_plugin_references
from ..rendering.files import Block, Page, write_pages
from ..rendering.table import Table
from ..runner.description import RunDescription
from ..runner.display import print_message
from ..runner.plan import plan_jobs
from ..runner.resources import Resources
from ..runner.runner import Plan, create_plan, read_results
from ..storage.format import Record
from ..storage.store import Store
from .claims import build_verdict_tables, evaluate_claims
from .diagnostics import build_ranking_table
from .experiment import Artifact, RunGrid
from .registry import ARTIFACTS, EXPERIMENTS, build_groups
from .report import build_blocks, build_report, build_summaries, write_report
from .robustness.artifacts import build_accuracy_tables
from .sa_caisr.accuracy import build_table2
from .sa_caisr.table1 import build_table1

# The runs to execute, and a picklable function that then shows their results.
type PlannedCommand = tuple[Plan, Callable[[], None]]


@dataclass(frozen=True)
class Request:
    """The options of `run` or `reproduce`. None leaves the choice to the experiment."""

    datasets: Sequence[str] | None
    methods: Sequence[str] | None
    seeds: Sequence[int]
    settings: Mapping[str, Any]
    updates: int | None
    store: Store
    resources: Resources

    @property
    def last_update(self) -> int:
        """A table covers the requested updates, even if no run reached them."""
        return MAX_STAGE_COUNT if self.updates is None else self.updates


def plan_request(request: Request) -> PlannedCommand:
    """Plan the runs of `request`, and the printing of their accuracy."""
    matrix = build_matrix(
        request.datasets or [], request.methods or [], request.seeds, request.settings
    )
    plan = _plan_matrix(matrix, request)
    return plan, partial(print_accuracy, plan, request)


def plan_target(target: str, output_directory: Path, request: Request) -> PlannedCommand:
    """Plan the runs of `target`, which may be "all", and its rendering into `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)  # Fail before training, not after it.
    if target == "table1":
        available, errors = fetch_all(request.datasets or PAPER_DATASETS)
        plan = _plan_matrix(Matrix([], errors), request)
        return plan, partial(_render_table1, available, output_directory)
    artifacts = _select_artifacts(target)
    if target != "all":
        _check_required_columns(artifacts, request.datasets)
    # With "all", Table 2 already trains the methods of the demo's own grid.
    adds_demo_grid = request.datasets == ["demo"] and target != "all"
    grids = [g for each in artifacts for g in each.grids if adds_demo_grid or not g.is_demo_only]
    plan = _plan_matrix(_build_target_matrix(target, grids, request), request)
    return plan, partial(_render_target, target, plan, request, output_directory)


def print_accuracy(plan: Plan, request: Request) -> None:
    """Print the accuracy of the runs of `plan`, which has been executed for `request`."""
    for group in build_groups(_read_records(plan, request), request.last_update):
        group = replace(group, sweep_keys={})  # so that every requested variant has a row
        if not group.protocol.is_incremental:
            _print_tables(build_accuracy_tables(group))
        elif group.has_plugin or group.dataset.origin == "imported":
            _print_tables(build_ranking_table(group.detach_from_papers()))
        else:
            _print_tables(build_table2(group))


def _render_table1(datasets: Sequence[DatasetInfo], output_directory: Path) -> None:
    blocks = [build_table1(read_dataset(get_prepared_path(d.name))) for d in datasets]
    _write_blocks("table1", blocks, output_directory)


def _render_target(target: str, plan: Plan, request: Request, output_directory: Path) -> None:
    records = _read_records(plan, request)
    if records and target == "all":
        pages = build_report(records, request.updates, cites_papers=True)
        _print_tables(pages[0].blocks)
        path = write_report(pages, output_directory)
        print_message(f"Wrote {path.with_suffix('.md')} and {path}.")
    elif records:
        blocks = _build_target_blocks(_select_artifacts(target), records, request)
        _write_blocks(target, blocks, output_directory)


def _write_blocks(target: str, blocks: Sequence[Block], output_directory: Path) -> None:
    if blocks:
        _print_tables(blocks)
        write_pages([Page(target, f"isrbench {target}", blocks)], output_directory)
        print_message(
            f"Wrote {output_directory / target}.md, with its tables and figures beside it."
        )


def _select_artifacts(target: str) -> list[Artifact]:
    return [artifact for artifact in ARTIFACTS if target in (artifact.target, "all")]


def _plan_matrix(matrix: Matrix, request: Request) -> Plan:
    return create_plan(matrix, request.store, request.resources, request.updates)


def _read_records(plan: Plan, request: Request) -> list[Record]:
    records = add_plugin_references(read_results(plan), request.store)
    return add_reference_records(records, request.last_update)


def _build_target_blocks(
    artifacts: Sequence[Artifact], records: Sequence[Record], request: Request
) -> list[Block]:
    """The blocks of `artifacts`, after the verdicts of an experiment that is no paper."""
    groups, blocks = build_groups(records, request.last_update), list[Block]()
    for study in (e for e in EXPERIMENTS if not e.is_paper and e.artifacts[0] in artifacts):
        blocks += build_verdict_tables(study, evaluate_claims(study, groups))
    if store_artifacts := [artifact for artifact in artifacts if artifact.reads_store]:
        for group in build_groups(request.store.read_records()):
            blocks += build_blocks(store_artifacts, group)
    for group in groups:
        blocks += build_blocks([each for each in artifacts if not each.reads_store], group)
    return blocks + build_summaries(artifacts, groups)


def _build_target_matrix(target: str, grids: Sequence[RunGrid], request: Request) -> Matrix:
    supported = list(dict.fromkeys(method for grid in grids for method in grid.methods))
    overrides = resolve_overrides(find_methods(request.methods or supported), request.settings)
    for method in overrides:
        if not any(grid.has_method(method) for grid in grids):
            raise InputError(
                f"Invalid --method {method.name!r} for target {target!r}: "
                f"expected one of {', '.join(supported)}."
            )
    available, errors = fetch_all([name for g in grids for name in request.datasets or g.datasets])
    matrix = Matrix([], errors)
    for dataset in available:
        part = Matrix([], [])
        for grid in grids:
            if dataset.name in (request.datasets or grid.datasets):
                part += _expand_run_grid(grid, dataset, overrides, request)
        # A method that does not suit a dataset is an error only if no other method runs there.
        for problem in part.problems if part.runs else []:
            print_message(f"Left out: {problem}", "yellow")
        matrix += Matrix(part.runs, []) if part.runs else part
    return matrix


def _expand_run_grid(
    grid: RunGrid,
    dataset: DatasetInfo,
    overrides: Mapping[MethodType, Mapping[str, Any]],
    request: Request,
) -> Matrix:
    """Applies `grid.demo_epochs` on the demo, unless the runs have finished without that limit."""
    overrides = {
        method: changes for method, changes in overrides.items() if grid.has_method(method)
    }
    matrix = expand_matrix([dataset], overrides, request.seeds, grid.variants)
    if dataset.name != "demo" or not grid.demo_epochs:
        return matrix
    if not plan_jobs(map(RunDescription.from_run, matrix.runs), request.store, request.updates):
        return matrix
    limited = {m: {"max_epochs": grid.demo_epochs, **changes} for m, changes in overrides.items()}
    return expand_matrix([dataset], limited, request.seeds, grid.variants)


def _check_required_columns(artifacts: Sequence[Artifact], datasets: Sequence[str] | None) -> None:
    for artifact in artifacts:
        if column := artifact.required_column:
            available = fetch_all(datasets or artifact.grids[0].datasets, retry_categories=True)[0]
            if lacking := [
                d.name for d in available if not has_column(get_prepared_path(d.name), column)
            ]:
                raise InputError(
                    f"{artifact.target} needs a {column} column, which is missing from "
                    f"{', '.join(lacking)}. Use --demo, or import a log that has one and name it "
                    "with --dataset."
                )


def _print_tables(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            block.print()
