"""Libraries that only some commands need."""

from importlib.util import find_spec

from ..datasets.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Raise `InputError`, naming the optional dependency group `extra`, unless `modules` exist."""
    if missing := [module for module in modules if not find_spec(module)]:
        raise InputError(
            f"This needs {' and '.join(missing)}. In isrbench's directory: pip install '.[{extra}]'"
        )
