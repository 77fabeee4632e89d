"""Tasks. They share the environment of the `install` session, so PyTorch is installed once."""

import shutil
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2026.12.24"
nox.options.default_venv_backend = "venv"
nox.options.sessions = ["lint", "typecheck", "tests"]

ROOT = Path(__file__).parent
SOURCE_DIRECTORIES = ("baselines", "bench", "datasets")
REPRODUCTION_TARGETS = ("table1", "table2", "table3", "table4", "table5", "robustness")
SITE_DIRECTORY = ROOT / "build" / "site"
CONSTRAINTS = "--constraint=constraints.txt"


@nox.session(reuse_venv=True)
def install(session: nox.Session) -> None:
    """Install the shared environment. The first time takes a few minutes."""
    session.install(CONSTRAINTS, "--editable", ".[dev]")


@nox.session(name="install-recbole", venv_backend="venv", reuse_venv=True)
def install_recbole(session: nox.Session) -> None:
    """Install the environment that the benchmark compares against."""
    # RecBole pins libraries that its SASRec never imports, so its requirements are listed by hand.
    session.install(CONSTRAINTS, "--requirement", "benchmarks/recbole-needs.txt")
    session.install("--no-deps", "recbole==1.2.1")


def get_executable(session: nox.Session, name: str, environment: str = "install") -> Path:
    """Return the path of the program `name` in the environment of another session."""
    return session.env_dir.with_name(environment).absolute() / "bin" / name


def run_tool(session: nox.Session, name: str, *arguments: str, **variables: str) -> None:
    """Run the shared environment's program `name`, with `variables` in its environment."""
    session.run(get_executable(session, name), *arguments, env=variables)


def add_reproduction_session(target: str) -> None:
    """Register the session `reproduce-TARGET`."""

    def reproduce_target(session: nox.Session) -> None:
        run_tool(session, "isrbench", "reproduce", target, *session.posargs)

    reproduce_target.__doc__ = f"Train what is missing and render {target}. Try: -- --demo"
    nox.session(name=f"reproduce-{target}", python=False, requires=["install"])(reproduce_target)


for reproduction_target in REPRODUCTION_TARGETS:
    add_reproduction_session(reproduction_target)


@nox.session(python=False, requires=["install"])
def figures(session: nox.Session) -> None:
    """Rebuild reports/ and the manual's tables from the committed records, with no training."""
    for directory in ("figures", "tables"):  # so that no file outlives its records
        shutil.rmtree(ROOT / "reports" / directory, ignore_errors=True)
    for page in (ROOT / "reports").glob("*.md"):
        page.unlink()
    run_tool(session, "isrbench", "report", "--results", "results/reference", "--out", "reports")
    run_tool(session, "python", "docs/update_tables.py")


@nox.session(python=False, requires=["install"])
def docs(session: nox.Session) -> None:
    """Build the manual into build/site. Any warning fails, such as a broken link or anchor."""
    shutil.rmtree(SITE_DIRECTORY, ignore_errors=True)  # a cached page would repeat no warning
    options = ["--fail-on-warning", "--quiet", "--conf-dir=docs"]
    run_tool(session, "sphinx-build", *options, ".", str(SITE_DIRECTORY))


@nox.session(python=False, requires=["install"])
def regression(session: nox.Session) -> None:
    """Check the code's numbers against the committed baseline. To accept new ones: -- --accept"""
    run_tool(session, "isrbench", "regression", *session.posargs)


@nox.session(python=False, requires=["install"])
def tests(session: nox.Session) -> None:
    """Run the tests."""
    options = ["--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal", "--durations=10"]
    run_tool(session, "pytest", *options, *session.posargs)


@nox.session(python=False, requires=["install"])
def lint(session: nox.Session) -> None:
    """Check style and formatting."""
    run_tool(session, "ruff", "check", ".")
    run_tool(session, "ruff", "format", "--check", ".")


@nox.session(python=False, requires=["install"])
def typecheck(session: nox.Session) -> None:
    """Run mypy --strict on the source."""
    with tempfile.TemporaryDirectory() as search_path:  # mypy must see one package, isrbench
        package = Path(search_path, "isrbench")
        package.mkdir()
        for directory in SOURCE_DIRECTORIES:
            (package / directory).symlink_to(ROOT / directory)
        run_tool(session, "mypy", "--strict", "-p", "isrbench", MYPYPATH=search_path)


@nox.session(python=False, requires=["install", "install-recbole"])
def benchmark(session: nox.Session) -> None:
    """Time steps and ranking beside RecBole, and measure memory. Use an idle machine."""
    recbole_option = f"--recbole-python={get_executable(session, 'python', 'install-recbole')}"
    options = [recbole_option, "--benchmark-columns=median,iqr,rounds", "-q", "-rs"]
    run_tool(session, "pytest", "benchmarks", *options, *session.posargs)
