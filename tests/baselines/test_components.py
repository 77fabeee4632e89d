"""Strategies on every backbone, a strategy's own modules, and the components' revisions."""

import pytest
import safetensors.torch
import torch
from builders import MAX_LENGTH, make_method, make_random_stage, train_stages
from torch import nn
from torch.nn import functional as F

from isrbench.baselines import NeuralMethod, Prefixes
from isrbench.baselines.backbones import registry
from isrbench.baselines.backbones.dropout import Dropout
from isrbench.baselines.backbones.gru4rec import GRU4Rec
from isrbench.baselines.backbones.sasrec import SASRec
from isrbench.baselines.non_neural.cooccurrence import Cooccurrence
from isrbench.baselines.registry import METHODS
from isrbench.baselines.training.trainer import Trainer

STAGES = [make_random_stage(0, 30), make_random_stage(1, 36), make_random_stage(2, 41)]
PREFIXES = STAGES[2].validation.prefixes


class Recurrent(nn.Module):
    """Has buffers, its own dropout, and a parameter count that is no multiple of the width."""

    def __init__(self, width, max_length):
        super().__init__()
        self.gru = nn.GRU(width, 5, batch_first=True)
        self.head = nn.Sequential(nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, width))

    def forward(self, embeddings, mask):
        self.inputs = embeddings.detach(), mask
        return self.head(self.gru(embeddings)[0][:, -1])


class WrongShape(nn.Module):
    def __init__(self, width, max_length):
        super().__init__()

    def forward(self, embeddings, mask):
        return embeddings


class Spectral(nn.Module):
    def __init__(self, width, max_length):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))
        self.filter = nn.Parameter(torch.ones(max_length // 2 + 1, width, 2))

    def forward(self, embeddings, mask):
        spectrum = torch.fft.rfft(embeddings, dim=1) * torch.view_as_complex(self.filter)
        return self.gain * torch.fft.irfft(spectrum, dim=1)[:, -1]


class Complex(nn.Linear):
    def __init__(self, width, max_length):
        super().__init__(width, width, dtype=torch.complex64)


@pytest.fixture(autouse=True)
def local_encoders(monkeypatch):
    monkeypatch.setattr(registry, "load_encoder", lambda name: globals()[name.partition(":")[2]])


def train_seeded(method, stages):
    for stage in stages:
        torch.manual_seed(stage.index)  # as the stage loop does
        train_stages(method, stage)
    return method


def assert_resumes_exactly(create_method):
    expected, resumed = train_seeded(create_method(), STAGES), create_method()
    state = train_seeded(create_method(), STAGES[:2]).state()
    resumed.restore(safetensors.torch.load(safetensors.torch.save(state)))
    train_seeded(resumed, STAGES[2:])
    torch.testing.assert_close(
        resumed.state(), expected.state(), rtol=0, atol=0, check_device=False
    )
    assert torch.equal(resumed.score(PREFIXES), expected.score(PREFIXES))
    return expected


@pytest.mark.parametrize("backbone", ["gru4rec", "tisasrec", "tests:Recurrent"])
@pytest.mark.parametrize("name", ["ewc", "ader", "sa-caisr", "blend"])
def test_strategies_train_and_resume_on_any_backbone(name, backbone, device):
    changes = {"device": device, "backbone": backbone, "max_epochs": 1}
    method = assert_resumes_exactly(lambda: make_method(name, **changes))
    finetune = train_seeded(make_method("finetune", dropout=0.3, **changes), STAGES)
    assert not torch.allclose(method.state()["weights"], finetune.model.weights)


def test_an_encoder_gets_left_padded_embeddings_and_trains_as_in_plain_pytorch():
    method = train_seeded(make_method("finetune", backbone="tests:Recurrent"), STAGES[:1])
    model, prefixes = method.model, Prefixes.from_lists([[3, 4], range(MAX_LENGTH + 2)])
    assert len(model.weights) % model.width
    scores = method.score(prefixes)
    embeddings, mask = model.encoder.inputs
    assert mask.tolist() == [[False] * (MAX_LENGTH - 2) + [True] * 2, [True] * MAX_LENGTH]
    items = torch.tensor([3, 4, *range(2, MAX_LENGTH + 2)])
    torch.testing.assert_close(embeddings[mask], model.items[items] * model.width**0.5)
    assert not embeddings[~mask].any()
    torch.testing.assert_close(scores, model.encoder.eval()(embeddings, mask) @ model.items.T)
    model(model.collate_prefixes(prefixes), Dropout(0))
    assert model.encoder.training


def test_early_stopping_restores_buffers_and_other_passes_leave_them():
    method = make_method("ewc", backbone="tests:Recurrent", max_epochs=3)
    validation_scores = iter([0.1, 0.3, 0.2])
    method.validate = lambda _: next(validation_scores)
    train_seeded(method, STAGES[:1]).score(STAGES[0].validation.prefixes)
    assert method.model.encoder.head[0].num_batches_tracked == 2 * 3


@pytest.mark.parametrize(("backbone", "step_count"), [("tests:Recurrent", 3), ("sasrec", 4)])
def test_batch_norm_never_trains_on_a_single_case(backbone, step_count):
    method = make_method("finetune", backbone=backbone, batch_size=23, max_epochs=1)
    assert method.update(STAGES[0]).steps == step_count  # of 70 cases


def test_complex_weights_train_as_real_pairs_and_are_otherwise_refused():
    method = train_stages(make_method("finetune", backbone="tests:Spectral"), STAGES[0])
    assert (method.model.encoder.filter[1] != 1).all()
    with pytest.raises(ValueError, match=r"Complex\.weight is complex"):
        make_method("finetune", backbone="tests:Complex")


def test_an_encoder_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"WrongShape.forward returned \(32, 8, 8\)"):
        make_method("finetune", backbone="tests:WrongShape").update(STAGES[0])


class Projected(NeuralMethod):
    def begin_update(self, stage):
        self.previous = self.model.clone()  # its gradients are left on, which is harmless
        self.head = self.create_head(
            nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())
        )
        self.initial_weight = self.head[0].weight.detach().clone()

    def create_head(self, module):
        return self.register_module("head", module)

    def extra_loss(self, batch, states):
        return F.mse_loss(self.head(states), self.encode(self.previous, batch.prefixes))


def test_a_registered_module_trains_resumes_and_continues_across_stages(device):
    method = assert_resumes_exactly(lambda: make_method(Projected, device=device))
    assert not torch.equal(method.head[0].weight, method.initial_weight)
    previous = train_seeded(make_method(Projected, device=device), STAGES[:2])
    assert torch.equal(method.initial_weight, previous.head[0].weight)
    assert not method.head.training


def test_an_unregistered_module_is_an_error_unless_it_is_frozen_or_stepped():
    class Unregistered(Projected):
        def create_head(self, module):
            return module.double()

    class Frozen(Projected):
        def create_head(self, module):
            return module.double().requires_grad_(False)

    class Stepped(Unregistered):
        def adjust_gradient(self):
            torch.optim.SGD(self.head.parameters(), 0.1).step()

    class BareTensor(NeuralMethod):
        def begin_update(self, stage):
            self.scale = torch.ones(8, requires_grad=True)

        def extra_loss(self, batch, states):
            return (self.scale * states).mean()

    class Temporary(NeuralMethod):
        def extra_loss(self, batch, states):
            return (torch.ones(8, requires_grad=True) * states).mean()

    class Intermittent(Unregistered):
        def extra_loss(self, batch, states):
            return super().extra_loss(batch, states) if len(batch) < 32 else 0.0

    for method_type in (Unregistered, BareTensor, Intermittent):
        with pytest.raises(RuntimeError, match="register_module"):
            train_seeded(make_method(method_type), STAGES[:2])
    for method_type in (Frozen, Stepped, Temporary):
        assert train_seeded(make_method(method_type), STAGES[:1]).update(STAGES[1]).steps == 6


@pytest.mark.parametrize(
    ("component", "changed", "unchanged"),
    [
        (Trainer, ["finetune", "blend", "gru4rec"], ["cooccurrence"]),
        (SASRec, ["ewc", "linrec", "blend", "sasrec-mp"], ["gru4rec"]),
        (GRU4Rec, ["gru4rec"], ["finetune"]),
        (Cooccurrence, ["cooccurrence", "blend"], ["popularity"]),
    ],
)
def test_a_components_revision_reaches_the_methods_that_use_it(
    component, changed, unchanged, monkeypatch
):
    def list_revisions():
        return {name: kind.get_revision(kind.settings_type()) for name, kind in METHODS.items()}

    before = list_revisions()
    monkeypatch.setattr(component, "revision", component.revision + 1)
    after = list_revisions()
    assert all(after[name] > before[name] for name in changed)
    assert all(after[name] == before[name] for name in unchanged)
