"""The accelerator's forms. What a correct CUDA graph needs is checked on a CPU too."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from builders import (
    MAX_LENGTH,
    make_method,
    make_random_cases,
    make_random_stage,
    randomize_weights,
    train_stages,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from isrbench.baselines import NeuralMethod, hardware
from isrbench.baselines.backbones.dropout import Dropout
from isrbench.baselines.full_ranking import compute_full_ranking
from isrbench.baselines.ranking import rank_targets
from isrbench.baselines.registry import INCREMENTAL_METHODS
from isrbench.baselines.training import trained_method
from isrbench.baselines.training.graphs import Snapshot
from isrbench.baselines.training.static_batching import StaticLoader
from isrbench.baselines.training.static_ranking import StaticFullRanker, StaticRanker
from isrbench.baselines.training.streams import DependencyScheduler, OperationMode
from isrbench.datasets.cases import Cases, Prefixes

STAGES = [make_random_stage(0, 30), make_random_stage(1, 36), make_random_stage(2, 41)]
STRATEGIES = [
    *(
        (each.name, {})
        for each in INCREMENTAL_METHODS
        if issubclass(each, NeuralMethod) and each.name != "frozen"  # it takes no step of its own
    ),
    ("window", {"fresh": True}),
    ("sa-caisr", {"backbone": "core"}),
    ("sa-caisr", {"fisher": False}),
    ("sa-caisr", {"infonce": False}),
    ("sa-caisr", {"batch_fisher": False, "smooth_fisher": False}),
]
HOST_OPERATIONS = {"_local_scalar_dense", "nonzero", "lift_fresh", "is_nonzero", "equal"}
each_strategy = pytest.mark.parametrize(("name", "changes"), STRATEGIES)


class Trace(OperationMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        def describe_value(value):
            if isinstance(value, list | tuple):
                return list(map(describe_value, value))
            if isinstance(value, torch.Generator):
                return value.initial_seed()
            return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value

        self.calls.append((func, describe_value([*args, *(kwargs or {}).values()])))
        return func(*args, **kwargs or {})


def make_step(name, changes, device):
    """A method on its first update, and a function that takes the epoch's next step."""
    method = train_stages(make_method(name, device=device, **changes), STAGES[0])
    objective = method.prepare_stage(STAGES[1])
    loader = method.trainer.create_loader(STAGES[1].train, 32)
    loader.start_epoch(np.arange(70))
    return method, lambda: method.trainer.run_step(objective, loader.get_next_batch())


def assert_replayable(step):
    traces = [Trace() for _ in range(3)]  # the third batch ends with filler
    for trace in traces:
        with trace:
            step()
    assert len(traces[0].calls) > 100
    assert traces[0].calls == traces[1].calls == traces[2].calls
    assert not HOST_OPERATIONS & {func.overloadpacket.__name__ for func, _ in traces[0].calls}


@each_strategy
def test_steps_repeat_their_operations_without_host_reads(name, changes, accelerator):
    assert_replayable(make_step(name, changes, accelerator)[1])


def test_the_cpu_step_fails_that_check():
    with pytest.raises(AssertionError):
        assert_replayable(make_step("finetune", {}, "cpu")[1])


@pytest.mark.parametrize("ranker_type", [StaticRanker, StaticFullRanker])
def test_ranking_repeats_its_operations_without_host_reads(ranker_type, accelerator):
    model = train_stages(make_method("finetune", device=accelerator), STAGES[0]).model
    ranker = ranker_type(model, make_random_cases(600, 30))
    ranker._loader.start_epoch(np.arange(600))
    assert_replayable(ranker._rank_batch)


@each_strategy
def test_a_snapshot_undoes_steps(name, changes, accelerator):
    method, step = make_step(name, changes, accelerator)
    before = {key: value.clone() for key, value in method.state().items()}
    with Snapshot() as snapshot:
        losses = [step(), step()]
    after = method.model.weights.clone()
    snapshot.restore_state()
    torch.testing.assert_close(method.state(), before, rtol=0, atol=0)
    assert [step(), step()] == losses
    assert torch.equal(method.model.weights, after)


def test_a_snapshot_undoes_batch_norms_undeclared_writes(accelerator):
    norm = torch.nn.BatchNorm1d(3, device=accelerator)
    with Snapshot() as snapshot:
        norm(torch.ones(4, 3, device=accelerator))
    snapshot.restore_state()
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0] * 3, [1] * 3)


class ReorderedReplay(OperationMode):
    """Records a step's schedule, and runs it again in another order that the schedule allows."""

    def __init__(self):
        super().__init__()
        self.scheduler, self.queues = DependencyScheduler(4), [[] for _ in range(4)]

    def run_operation(self, call):
        node = self.scheduler.schedule_node(call.list_tensors())
        generators = [a for a, _ in call.iter_arguments() if isinstance(a, torch.Generator)]
        states = [(generator, generator.get_state()) for generator in generators]
        result = call.execute_operation()
        outputs = call.list_new_tensors(result)
        self.scheduler.record_accesses(node, [(output, True) for output in outputs])
        self.queues[node.stream_index].append((node, call, states, outputs))
        return result

    @torch.no_grad()
    def replay_operations(self, rng):
        for *_, outputs in (entry for queue in self.queues for entry in queue):
            for output in outputs:
                output.detach().fill_(1)
        finished, queues = set(), [list(queue) for queue in self.queues]
        while ready := [q for q in queues if q and finished.issuperset(q[0][0].dependencies)]:
            queue = ready[rng.integers(len(ready))]
            while queue and finished.issuperset(queue[0][0].dependencies):  # runs far ahead
                node, call, states, outputs = queue.pop(0)
                for generator, state in states:
                    generator.set_state(state)
                results = call.list_new_tensors(call.execute_operation())
                for output, result in zip(outputs, results, strict=True):
                    output.detach().copy_(result)
                finished.add(node)
        assert not any(queues)


@each_strategy
def test_any_order_that_the_streams_allow_gives_the_same_bits(name, changes, accelerator):
    method, step = make_step(name, changes, accelerator)
    with Snapshot() as snapshot, ReorderedReplay() as recording:
        step()
    expected = method.model.weights.clone()
    assert all(recording.queues)
    for seed in range(3):
        snapshot.restore_state()
        assert not torch.equal(method.model.weights, expected)
        recording.replay_operations(np.random.default_rng(seed))
        assert torch.equal(method.model.weights, expected)


@pytest.mark.parametrize("name", ["finetune", "linrec"])
@settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(count=st.integers(1, 300), batch_size=st.sampled_from([1, 7, 32, 250, 1000]))
def test_static_batches_hold_each_case_once(name, count, batch_size, accelerator):
    method = make_method(name, device=accelerator)
    method.prepare_stage(STAGES[0])
    model, cases = randomize_weights(method.model), make_random_cases(count, 30, count, 11)
    expected, loader = model.compute_states(cases.prefixes), StaticLoader(model, cases, batch_size)
    order = np.random.default_rng(count).permutation(count)
    assert loader.start_epoch(order) == math.ceil(count / batch_size)
    for indices in np.split(order, range(batch_size, count, batch_size))[:4]:
        batch = loader.get_next_batch()
        is_case = batch.weights > 0
        actual_indices = batch.indices[is_case].cpu().numpy()
        assert sorted(actual_indices) == sorted(indices)
        assert batch.labels[is_case].tolist() == cases.targets[actual_indices].tolist()
        assert batch.weights[is_case].tolist() == pytest.approx([1 / len(indices)] * len(indices))
        states = model(batch.inputs)[is_case]
        torch.testing.assert_close(states, expected[actual_indices], rtol=0, atol=1e-10)


def test_the_grid_widens_for_a_longer_batch(accelerator):
    method = make_method("finetune", device=accelerator, batch_size=64)
    method.prepare_stage(STAGES[0])
    model = randomize_weights(method.model)
    prefixes = Prefixes.from_lists([[1]] * 64 + [range(MAX_LENGTH)] * 64)
    cases, total = Cases(prefixes, np.zeros(128, int), np.arange(128)), model.items.new_zeros(8)

    @torch.no_grad()
    def add_states(batch):
        total.add_(batch.weights @ model(batch.inputs))

    with method.trainer.open_epochs(cases, add_states) as run_epoch:
        for order in np.split(np.arange(128), 2):
            run_epoch(order)
    torch.testing.assert_close(total, model.compute_states(prefixes[np.array([0, 64])]).sum(0))


@pytest.mark.parametrize("name", ["finetune", "linrec"])
def test_static_ranks_equal_chunked_ones(name, accelerator, monkeypatch):
    monkeypatch.setattr(trained_method, "MIN_STATIC_CASE_COUNT", 1)
    method, cases = make_method(name, device=accelerator), make_random_cases(700, 30)
    method.prepare_stage(STAGES[0])
    randomize_weights(method.model)
    assert (method.rank_cases(cases, 30) == rank_targets(method.score, cases, 30)).all()
    method.model.weights[-1] = math.nan
    with pytest.raises(FloatingPointError):
        method.rank_cases(cases[cases.targets < 29], 30)


@pytest.mark.parametrize("case_count", [2, 700])  # with 2, filler cases would add to the coverage
def test_a_static_full_ranking_equals_a_chunked_one(case_count, accelerator, monkeypatch):
    monkeypatch.setattr(trained_method, "MIN_STATIC_CASE_COUNT", 1)
    method, cases = make_method("finetune", device=accelerator), make_random_cases(case_count, 90)
    method.prepare_stage(make_random_stage(0, 90))
    randomize_weights(method.model)
    expected = compute_full_ranking(method.score, cases, 90)
    monkeypatch.setattr(method.model, "compute_states", None)  # only the chunked form calls it
    np.testing.assert_equal(vars(method.rank_test_cases(cases, 90)), vars(expected))


@each_strategy
def test_training_equals_the_cpus_without_dropout(name, changes, accelerator, monkeypatch):
    changes = changes | {"dropout": 0, "base_dropout": 0}
    changes |= {"max_mask_probability": 0} if name == "sa-caisr" else {}
    actual = train_stages(make_method(name, device=accelerator, **changes), *STAGES)
    monkeypatch.setattr(hardware, "ACCELERATOR_TYPES", {"cuda"})
    expected = train_stages(make_method(name, **changes), *STAGES)
    torch.testing.assert_close(
        actual.model.weights.cpu(), expected.model.weights, rtol=0, atol=1e-8
    )


@each_strategy
def test_a_gpu_step_equals_the_cpus_given_the_same_masks(name, changes, gpu, monkeypatch):
    monkeypatch.setattr(hardware, "ACCELERATOR_TYPES", {"cpu", "cuda"})

    def train_weights(device):
        generator = torch.Generator().manual_seed(0)

        def draw_integers(_, values):
            draws = torch.randint(-(2**15), 2**15, values.shape, generator=generator)
            return draws.to(device, torch.int16)

        def draw_uniform(values, **_):
            return torch.rand(values.shape, generator=generator).to(values)

        method, step = make_step(name, changes | {"base_dropout": 0}, device)
        with monkeypatch.context() as patch:
            patch.setattr(Dropout, "draw_integers", draw_integers)
            patch.setattr("isrbench.baselines.ops.masking.draw_uniform", draw_uniform)
            for _ in range(3):
                step()
        return method.model.weights.cpu()

    torch.testing.assert_close(train_weights(gpu), train_weights("cpu"), rtol=0, atol=1e-8)


@each_strategy
@pytest.mark.parametrize("precision", ["bfloat16", "float32"])
def test_a_gpu_captures_repeats_and_resumes_exactly(name, changes, precision, gpu):
    create_method = partial(make_method, name, device=gpu, precision=precision, **changes)
    expected, resumed = train_stages(create_method(), *STAGES[:2]), create_method()
    log = expected.update(STAGES[2])
    assert (log.execution, log.eager_reason) == ("captured", None)
    interrupted = train_stages(create_method(), *STAGES[:2])
    if interrupted.carries_state:
        resumed.restore({key: value.cpu() for key, value in interrupted.state().items()})
    else:
        resumed = interrupted
    assert resumed.update(STAGES[2]).loss_curve == log.loss_curve
    assert torch.equal(resumed.model.weights, expected.model.weights)


class HostRead(NeuralMethod):
    capturable = True

    def extra_loss(self, batch, states):
        return states.mean() * states.mean().item()


class NumPyRead(NeuralMethod):
    def extra_loss(self, batch, states):
        return states.mean() * batch.targets.mean()


def test_a_step_that_cannot_be_captured_runs_eagerly(gpu):
    log = train_stages(make_method(HostRead, device=gpu), STAGES[0]).update(STAGES[1])
    assert (log.execution, log.steps) == ("eager", 6)
    assert log.eager_reason.startswith("capture failed")
    assert make_method("finetune", device=gpu).update(STAGES[0]).execution == "captured"


def test_a_graph_that_disagrees_is_discarded(gpu):
    expected = train_stages(make_method("finetune", device=gpu), STAGES[0])
    method = make_method("finetune", device=gpu)
    run_step = method.trainer.run_step
    method.trainer.run_step = lambda *args: (
        run_step(*args) + torch.cuda.is_current_stream_capturing()
    )
    log = method.update(STAGES[0])
    assert log.execution == "eager"
    assert "differ" in log.eager_reason
    assert torch.equal(method.model.weights, expected.model.weights)


def test_a_loss_that_reads_numpy_gets_host_batches(accelerator):
    log = train_stages(make_method(NumPyRead, device=accelerator), STAGES[0]).update(STAGES[1])
    assert (log.steps, log.execution) == (6, "eager" if accelerator == "cuda" else None)
