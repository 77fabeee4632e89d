"""`isrbench check-method`."""

from typing import Annotated

from typer import Argument, Exit

from . import options


def check_method(
    method: Annotated[
        str, Argument(metavar="FILE.py:CLASS", help="The method: also module:Class, or a name.")
    ],
    assignments: options.Assignments = None,
    settings: options.SettingsFile = None,
) -> None:
    """Run the contract tests that every method must pass."""
    from ..contract import check_contract
    from ..matrix import read_settings
    from ..rendering.table import Table

    outcomes = check_contract(method, read_settings(settings, assignments or []))
    rows = [[outcome.check, outcome.status, outcome.detail] for outcome in outcomes]
    Table(f"The contract of {method}", ["Check", "Outcome", "Detail"], rows, text_columns=3).print()
    raise Exit(int(any(outcome.status == "FAILED" for outcome in outcomes)))
