import pytest
import torch

from isrbench.baselines import hardware

GPU_MARKS = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
]


def select_device(form, monkeypatch):
    if form == "cuda":
        hardware.configure_process(1, torch.device("cuda"))
        return "cuda"
    if form == "static":
        monkeypatch.setattr(hardware, "ACCELERATOR_TYPES", {"cpu"})
    return "cpu"


@pytest.fixture(params=["cpu", "static", pytest.param("cuda", marks=GPU_MARKS)])
def device(request, monkeypatch):
    """The CPU's forms, the accelerator's forms on the CPU, and a GPU."""
    return select_device(request.param, monkeypatch)


@pytest.fixture(params=["static", pytest.param("cuda", marks=GPU_MARKS)])
def accelerator(request, monkeypatch):
    return select_device(request.param, monkeypatch)


@pytest.fixture(params=[pytest.param("cuda", marks=GPU_MARKS)])
def gpu(request, monkeypatch):
    return select_device(request.param, monkeypatch)
