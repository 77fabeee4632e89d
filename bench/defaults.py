"""Default paths of the commands and the API, relative to the working directory."""

from pathlib import Path

DEFAULT_RESULTS = Path("results/local")
DEFAULT_REPORTS = Path("reports/local")
