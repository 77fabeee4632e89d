"""Planning, resuming and worker processes, on a small dataset."""

import os
import re
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import jobs
import numpy as np
import pytest
import torch
from builders import INCREMENTAL_NAMES
from commands import read_csv, run_command, start_command
from records import load_deterministic_fields

from isrbench.baselines.registry import METHODS, find_method
from isrbench.bench.run_spec import RunSpec
from isrbench.bench.runner.description import RunDescription
from isrbench.bench.runner.display import ProgressDisplay
from isrbench.bench.runner.forking import ForkServer
from isrbench.bench.runner.gpus import ClaimedDevice, acquire_gpu_slot, claim_device
from isrbench.bench.runner.plan import ProgressTracker
from isrbench.bench.runner.resources import Resources
from isrbench.bench.runner.runner import execute_runs
from isrbench.bench.storage.format import Record, write_record
from isrbench.bench.storage.store import Store

SMALL_SETTINGS = {"width": 8, "blocks": 1, "max_epochs": 3, "batch_size": 128}
RUN_COMMAND = "run --dataset small --device cpu --set width=8 --set blocks=1 --set batch_size=64"
CPU_RESOURCES = Resources(2, 1, "cpu")
STORE = Store(Path("results"))
PLUGIN_SOURCE = """
import os
import torch
from isrbench.baselines import Method

class NonResumable(Method):
    def update(self, stage):
        self.item_count = stage.items

    def score(self, prefixes):
        return torch.arange(self.item_count).repeat(len(prefixes), 1)

class Exiting(NonResumable):
    def update(self, stage):
        if stage.index == 1:
            os._exit(0)
        super().update(stage)
"""


def make_run(dataset, name, seed=0):
    method = METHODS[name]
    settings = method.select_supported_settings(SMALL_SETTINGS)
    return RunSpec.from_overrides(dataset, method, seed, settings)


def make_plugin_run(dataset, class_name):
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    return RunSpec.from_overrides(dataset, find_method(f"plugin.py:{class_name}"))


def execute_in_process(run, updates=None, *, store=STORE, **options):
    jobs.execute_in_process(run, store, updates, **options)


def create_tracker(runs, remaining):
    return ProgressTracker(map(RunDescription.from_run, runs), remaining, STORE)


def execute_until_interrupt(run, last_stage):
    def raise_interrupt(message):
        stage = message.get("record", {})
        if stage.get("stage") == last_stage and (
            last_stage or stage["shared_base"] or not run.base
        ):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute_in_process(run, on_message=raise_interrupt)


def list_planned_stages(runs, updates=None):
    planned = jobs.plan_runs(runs, STORE, updates)
    return [(job.run.method.name, list(stages)) for job, stages in planned.items()]


def read_stages(run):
    return STORE.read_record(run.header).stages


def assert_equal_to_uninterrupted(run, updates=None):
    execute_in_process(run, updates, store=Store(Path("expected")))
    assert load_deterministic_fields(STORE.root) == load_deterministic_fields("expected")


@pytest.mark.parametrize("name", INCREMENTAL_NAMES)
def test_resuming_at_every_stage_equals_an_uninterrupted_run(small_dataset, name):
    run = make_run(small_dataset, name)
    for updates in range(3):
        execute_in_process(run, updates)
    assert_equal_to_uninterrupted(run, 2)
    if run.method.carries_state:
        states = [
            store.load_checkpoint(run.header, store.find_resumable_stage(run.header))
            for store in (STORE, Store(Path("expected")))
        ]
        torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_chain_without_its_checkpoint_restarts_and_independent_stages_do_not(small_dataset):
    runs = [make_run(small_dataset, name) for name in ("finetune", "scratch")]
    for run in runs:
        execute_in_process(run, 1)
    shutil.rmtree(STORE.root / ".work")
    assert list_planned_stages(runs, 1) == []
    assert list_planned_stages(runs, 2) == [
        ("base", [0]),
        ("finetune", [0, 1, 2]),
        ("scratch", [2]),
    ]


def test_an_interrupted_restart_keeps_the_recorded_stages_and_resumes(small_dataset):
    run = make_run(small_dataset, "finetune")
    execute_in_process(run, 2)
    original = read_stages(run)
    shutil.rmtree(STORE.root / ".work")
    for last_stage, remaining in [(0, [1, 2, 3]), (1, [2, 3])]:
        execute_until_interrupt(run, last_stage)
        assert read_stages(run) == original
        assert list_planned_stages([run]) == [("finetune", remaining)]
        assert list_planned_stages([run], 2) == []
    execute_until_interrupt(run, 2)
    assert [stage != original[index] for index, stage in read_stages(run).items()] == [True] * 3
    assert list_planned_stages([run]) == [("finetune", [3])]
    execute_in_process(run)
    assert_equal_to_uninterrupted(run)


def test_an_interrupted_extension_of_a_non_resumable_method_keeps_its_stages(small_dataset):
    run = make_plugin_run(small_dataset, "NonResumable")
    execute_in_process(run, 2)
    original = read_stages(run)
    for last_stage in (1, 0):
        execute_until_interrupt(run, last_stage)
        assert read_stages(run) == original
        assert list_planned_stages([run]) == [("NonResumable", [0, 1, 2, 3])]
    execute_in_process(run)
    assert list(read_stages(run)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("name", "expected_stages"), [("popularity", [0, 1, 2]), ("scratch", [1])])
def test_a_missing_middle_stage_is_repeated(small_dataset, name, expected_stages):
    run = make_run(small_dataset, name)
    execute_in_process(run, 2)
    stages = {index: read_stages(run)[index] for index in (0, 2)}
    write_record(STORE.get_record_path(run.header), Record(run.header, stages))
    for updates in (1, 2):
        assert list_planned_stages([run], updates) == [(name, expected_stages)]
    execute_in_process(run, 1)
    assert_equal_to_uninterrupted(run, 2)


def clear_middle_bytes(content):
    start = len(content) * 3 // 4
    return content[:start] + bytes(256) + content[start + 256 :]


@pytest.mark.parametrize("corrupt", [clear_middle_bytes, lambda content: content[:-100]])
def test_corrupt_checkpoints_restart_the_chain_and_the_base_model(small_dataset, corrupt):
    run = make_run(small_dataset, "finetune")
    execute_in_process(run, 1)
    assert list_planned_stages([run], 2) == [("finetune", [2])]
    for path in STORE.root.rglob("*.safetensors"):
        path.write_bytes(corrupt(path.read_bytes()))
    assert list_planned_stages([run], 2) == [("base", [0]), ("finetune", [0, 1, 2])]
    execute_in_process(run, 2)
    assert_equal_to_uninterrupted(run, 2)


def test_exit_code_zero_before_the_last_stage_is_a_failure(small_dataset):
    run = make_plugin_run(small_dataset, "Exiting")
    assert list(execute_runs([run], STORE, CPU_RESOURCES)) == [run]
    assert list(read_stages(run)) == [0]


def test_the_plan_names_each_protocol_and_the_one_that_ignores_stages(small_dataset, capsys):
    runs = [make_run(small_dataset, name) for name in ("popularity", "gru4rec")]
    for run in runs:
        execute_in_process(run, 0)
    assert execute_runs(runs, STORE, CPU_RESOURCES, 0) == {}
    lines = capsys.readouterr().err.splitlines()
    for run, ignores_stages in zip(runs, (False, True), strict=True):
        (line,) = [line for line in lines if run.method.protocol in line]
        assert (run.method.name in line, "--stages" in line) == (True, ignores_stages)


def test_a_silent_stage_gets_a_progress_line_off_a_terminal(small_dataset, monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: seconds)
    monkeypatch.setattr("isrbench.bench.runner.display.time", clock)
    (job,), seconds, line_counts = (
        jobs.plan_runs([make_run(small_dataset, "popularity")], STORE),
        0,
        [],
    )
    with ProgressDisplay(4, None) as display:
        display.add_job(job, 4)
        display.set_status(job, 2, "epoch 7")
        capsys.readouterr()
        for seconds in (179, 181, 360, 362):  # noqa: B007
            display.report_if_silent(lambda: 600)
            line_counts.append(len(lines := capsys.readouterr().err.splitlines()))
    assert line_counts == [0, 2, 0, 2]
    assert re.findall(r"\d+", lines[0]) == ["0", "4", "10"]
    assert lines[1].endswith("stage 2: epoch 7")


def test_a_finished_chain_keeps_its_last_checkpoint_and_gives_a_rate(small_dataset):
    runs = [make_run(small_dataset, "finetune", seed) for seed in (0, 1)]
    remaining = jobs.plan_runs(runs[1:], STORE, None)
    assert create_tracker(runs, remaining).estimate_seconds(1) is None
    execute_in_process(runs[0])
    checkpoints = STORE.get_work_directory(runs[0].id).glob("*.safetensors")
    assert list(checkpoints) == [STORE.get_checkpoint_path(runs[0].header, read_stages(runs[0])[3])]
    seconds = sum(read_stages(runs[0])[index].cost.total_seconds for index in (1, 2, 3))
    tracker = create_tracker(runs, remaining)
    assert tracker.estimate_seconds(1) == pytest.approx(seconds * 4 / 3)
    assert tracker.estimate_seconds(8) == pytest.approx(seconds)  # the longest job


@pytest.mark.parametrize(("name", "timed_stages"), [("scratch", [0, 1, 2]), ("finetune", [1, 2])])
def test_the_estimate_excludes_what_another_runner_has_finished(small_dataset, name, timed_stages):
    run = make_run(small_dataset, name)
    remaining = jobs.plan_runs([run], STORE, 3)
    execute_in_process(run, 2)
    stages = [read_stages(run)[index] for index in timed_stages]
    expected = np.mean([stage.cost.total_seconds for stage in stages if not stage.shared_base])
    assert create_tracker([run], remaining).estimate_seconds(1) == pytest.approx(expected)


def test_an_interrupted_and_killed_run_equals_the_same_run_in_a_matrix(small_dataset):
    command = f"{RUN_COMMAND} --set max_epochs=12 --set patience=99"
    run_command(f"{command} --method ader,popularity,finetune --results expected")
    for stage, stop_runner, exit_code in [
        (0, lambda pid: os.killpg(pid, signal.SIGINT), 130),
        (1, lambda pid: os.kill(pid, signal.SIGKILL), -9),  # its worker must exit too
    ]:
        with start_command(f"{command} --method ader --results resumed") as runner:
            next(line for line in runner.stderr if " ader " in line and f"stage {stage}:" in line)
            stop_runner(runner.pid)
            stderr = runner.stderr.read()
        assert "Traceback" not in stderr
        assert ("same command resumes" in stderr) == (exit_code == 130)
        assert runner.returncode == exit_code
    assert len(load_deterministic_fields("resumed")["ader"]) < 4
    assert "stage 1:" not in run_command(f"{command} --method ader --results resumed").stderr
    assert (
        load_deterministic_fields("resumed")["ader"]
        == load_deterministic_fields("expected")["ader"]
    )
    assert "1 run done, 0 to do" in run_command(f"{command} --method ader --results resumed").stderr


def test_two_runners_share_the_work(small_dataset):
    command = f"{RUN_COMMAND} --set max_epochs=2 --method finetune,popularity --jobs 1 --threads 1"
    runners = [start_command(command), start_command(command)]
    stderr = "".join(runner.communicate()[1] for runner in runners)
    assert [runner.returncode for runner in runners] == [0, 0]
    recorded = re.findall(r"^(.*stage \d): Recall", stderr, re.MULTILINE)
    assert len(recorded) == len(set(recorded)) == 9  # with the base model
    assert len(read_csv(run_command("export"))) == 8


def test_a_failed_run_stores_nothing_and_stops_no_other(small_dataset):
    command = f"{RUN_COMMAND} --method finetune,popularity --set finetune.learning_rate=1e30"
    completed_process = run_command(command, expect=1)
    assert "FloatingPointError" in completed_process.stderr
    assert re.search(r"Finetune\s+not run", completed_process.stdout)
    stage_counts = {
        name: len(stages) for name, stages in load_deterministic_fields("results/local").items()
    }
    assert stage_counts == {"popularity": 4}


def test_the_peak_rss_excludes_the_parent_process(small_dataset, monkeypatch):
    server = ForkServer([])  # it starts after the allocation
    for module in ("executors", "process"):
        monkeypatch.setattr(f"isrbench.bench.runner.{module}.FORK_SERVER", server)
    parent_memory = np.ones(2**27)  # 1 GB
    run = make_run(small_dataset, "popularity")
    assert execute_runs([run], STORE, CPU_RESOURCES, 0) == {}
    assert 50 < read_stages(run)[0].cost.peak_rss_mb < parent_memory.nbytes / 2**20


def test_each_gpu_gets_one_job_before_any_gets_two(tmp_path):
    slots = [acquire_gpu_slot(["a", "b"], tmp_path) for _ in range(3)]
    assert [slot.gpu_index for slot in slots] == [0, 1, 0]
    slots[1].close()
    assert acquire_gpu_slot(["a", "b"], tmp_path).gpu_index == 1


def test_gpus_are_identified_by_uuid_and_not_by_index(tmp_path, monkeypatch):
    visible_gpus, selected_indices = ["a"], []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(visible_gpus))
    monkeypatch.setattr("torch.cuda.set_device", selected_indices.append)
    monkeypatch.setattr(
        "torch.cuda.get_device_properties", lambda index: SimpleNamespace(uuid=visible_gpus[index])
    )
    with claim_device("cuda") as first:
        first.reset_sharing()
        visible_gpus[:] = ["b"]
        with claim_device("cuda"):
            assert not first.has_been_shared()
        visible_gpus[:] = ["a", "b"]
        with claim_device("auto") as third, claim_device("cuda"):
            assert third.device == torch.device("cuda", 1)
            assert first.has_been_shared()
    assert selected_indices == [0, 0, 1, 0]


def test_a_stage_is_marked_if_another_job_held_its_gpu_at_any_time(small_dataset, tmp_path):
    directory = tmp_path / "slots"
    slot, overlapping, other_gpu = (acquire_gpu_slot([gpu], directory) for gpu in "aab")

    def simulate_other_jobs(message):
        if message == {"stage": 0, "status": "testing"}:
            overlapping.close()
        elif message == {"stage": 2, "status": "testing"}:  # starts and ends within the stage
            acquire_gpu_slot(["a"], directory).close()
        elif message == {"stage": 3, "status": "testing"}:
            acquire_gpu_slot(["b"], directory).close()

    run = make_run(small_dataset, "popularity")
    execute_in_process(
        run, on_message=simulate_other_jobs, device=ClaimedDevice(jobs.CPU.device, slot)
    )
    other_gpu.close()
    flags = [stage.environment.shared_gpu for stage in read_stages(run).values()]
    assert flags == [True, False, True, False]


def test_the_thread_count_does_not_depend_on_the_matrix(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    assert Resources.from_options(device="cpu") == Resources(8, 1, "cpu")
    assert Resources.from_options(jobs=2, device="cpu") == Resources(2, 4, "cpu")
    assert Resources.from_options(threads=4, device="cpu") == Resources(2, 4, "cpu")
