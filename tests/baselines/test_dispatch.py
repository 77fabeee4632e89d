"""A kernel is used only after it has agreed with its definition."""

import pytest
import torch

from isrbench.baselines.ops import dispatch
from isrbench.baselines.ops.rows import add_rows

DEFINITION = add_rows.__wrapped__


def make_arguments():
    return [torch.full((3, 2), 1000.0), torch.tensor([0, 2, 0]), torch.ones(3, 2)]


def add_rows_by_loop(table, indices, rows):
    for index, row in zip(indices, rows, strict=True):
        table[index] += row


def add_rows_without_duplicates(table, indices, rows):
    table[indices] += rows


def fail_to_compile(*_):
    raise RuntimeError("no C compiler")


def test_a_correct_kernel_is_selected_and_the_arguments_are_unchanged(monkeypatch):
    monkeypatch.setattr(dispatch, "load_kernel", lambda _: add_rows_by_loop)
    arguments = make_arguments()
    assert dispatch.select_implementation(DEFINITION, arguments) is add_rows_by_loop
    torch.testing.assert_close(arguments, make_arguments())


@pytest.mark.parametrize("kernel", [add_rows_without_duplicates, fail_to_compile])
def test_a_faulty_kernel_is_replaced_by_its_definition(kernel, monkeypatch):
    monkeypatch.setattr(dispatch, "load_kernel", lambda _: kernel)
    with pytest.warns(UserWarning, match="add_rows"):
        assert dispatch.select_implementation(DEFINITION, make_arguments()) is DEFINITION
