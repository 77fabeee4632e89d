"""Compiles LaTeX floats in ACM's two-column class."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

needs_latex = pytest.mark.skipif(
    not (
        shutil.which("pdflatex")
        and subprocess.run(["kpsewhich", "acmart.cls"], capture_output=True).stdout
    ),
    reason="needs pdflatex with acmart",
)


def compile_latex(floats):
    """Return the log's lines about content that is too wide or too high."""
    body = "".join(f"{text}Text.\\clearpage\n" for text in floats)
    Path("paper.tex").write_text(
        rf"\documentclass[sigconf,nonacm]{{acmart}}\title{{T}}"
        rf"\begin{{document}}\maketitle\clearpage {body}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
    return re.findall(r".*(?:Overfull \\hbox|Float too large).*", process.stdout)
