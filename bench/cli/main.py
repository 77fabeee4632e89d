"""The entry point."""

import sys
from collections import Counter
from typing import Annotated, Any, override

import typer
from typer.core import TyperGroup

from ...datasets.errors import InputError
from ..system import require_supported_system
from . import check_method, data, evaluate, gate, models, records, report, run, tune


class _StrictGroup(TyperGroup):
    """Refuses a repeated single-value option, of which the parser would keep only the last."""

    @override
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        resolved = super().resolve_command(ctx, args)
        _, command, arguments = resolved
        while isinstance(command, TyperGroup) and arguments:
            command, arguments = command.commands.get(arguments[0]), arguments[1:]
        if command:
            context = command.context_class(command, ctx, resilient_parsing=True)
            _, _, parameters = command.make_parser(context).parse_args(list(arguments))
            for parameter, count in Counter(parameters).items():
                if count > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                    raise InputError(
                        f"{parameter.opts[0]} is given {count} times; expected once. "
                        "An option that takes a list separates its values with commas."
                    )
        return resolved


app = typer.Typer(
    cls=_StrictGroup,
    help="A benchmark suite for incremental sequential recommendation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("reproduce")(run.reproduce_target)
app.command("run")(run.run_methods)
app.command("evaluate")(evaluate.evaluate_runs)
app.command("report")(report.write_report)
app.command("table")(report.print_table)
app.command("export")(records.export_records)
app.command("merge")(records.merge_records)
app.command("fit")(models.fit_model)
app.command("recommend")(models.recommend_items)
app.command("clean")(models.clean_checkpoints)
app.command()(tune.tune)
app.command()(check_method.check_method)
app.command("check")(gate.check_results)
app.command("regression")(gate.check_regression)
app.add_typer(data.app, name="data")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"isrbench {version('isrbench')}")
        raise typer.Exit


@app.callback()
def _add_common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


def main() -> None:
    """Run the command line. Invalid input exits with a one-line error and code 1."""
    try:
        require_supported_system()
        app()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
