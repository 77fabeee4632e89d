"""The one error that users are expected to see."""


class InputError(ValueError):
    """Invalid input. The message names the cause, and is shown without a traceback."""
