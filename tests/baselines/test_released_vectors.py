"""`backbone.json` holds tiny models with outputs of the code released with SA-CAISR."""

import json
from pathlib import Path

import pytest
import textbook
import torch
from builders import split_by_parameter

from isrbench.baselines.backbones.linrec import LinRecBackbone
from isrbench.baselines.backbones.sasrec import SASRec
from isrbench.baselines.losses.cross_entropy import compute_cross_entropy, compute_distillation
from isrbench.baselines.losses.infonce import compute_infonce, compute_score_cosines
from isrbench.datasets.cases import Prefixes

VECTORS = json.loads(Path(__file__).with_name("backbone.json").read_text())
CONFIG, EXPECTED = VECTORS["config"], VECTORS["expected"]
PREFIXES = Prefixes.from_lists([[item - 1 for item in prefix] for prefix in VECTORS["prefixes"]])
TARGETS = torch.tensor(VECTORS["targets"]) - 1
DOUBLE = torch.float64
WEIGHTS = torch.full(TARGETS.shape, 1 / len(TARGETS), dtype=DOUBLE)


def to_named_weights(tree, joined=True):
    values = {"items": tree["items"], "positions": tree["positions"]}
    for part in ("weight", "bias"):
        values[f"final_norm.{part}"] = tree["final_norm"][part]
        for index, block in enumerate(tree["blocks"]):
            layers = {name: layer[part] for name, layer in block.items()}
            if joined:
                parts = [layers.pop(name) for name in ("query", "key", "value")]
                layers["query_key_value"] = [row for rows in parts for row in rows]
            for name, value in layers.items():
                inside = "" if name.startswith(("norm", "ffn")) else "attention."
                values[f"blocks.{index}.{inside}{name}.{part}"] = value
    return {name: torch.tensor(value, dtype=DOUBLE) for name, value in values.items()}


def load_model(name):
    kind = LinRecBackbone if name == "linrec" else SASRec
    model = kind(CONFIG["width"], CONFIG["max_length"], CONFIG["blocks"]).double()
    weights = to_named_weights(VECTORS["weights"][name], joined=kind is SASRec)
    names = {parameter: name for name, parameter in model.named_parameters()}
    model.bind_weights(
        torch.cat(
            [weights[names[parameter]].flatten() for parameter in model.get_ordered_parameters()]
        )
    )
    return model


def assert_matches(actual, expected):
    expected = expected if isinstance(expected, dict) else torch.tensor(expected, dtype=DOUBLE)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", ["student", "linrec"])
def test_states(name):
    model = load_model(name)
    assert_matches(model.compute_states(PREFIXES), EXPECTED[f"{name}_hidden"])
    oracle = textbook.compute_last_states(
        split_by_parameter(model), textbook.pad_prefixes(PREFIXES, CONFIG["max_length"])
    )
    assert_matches(oracle, EXPECTED[f"{name}_hidden"])


def test_student_losses_and_gradient():
    student, teacher = load_model("student"), load_model("teacher")
    states = student(student.collate_prefixes(PREFIXES))
    entropy = compute_cross_entropy(states, student.items, TARGETS, WEIGHTS, DOUBLE)
    cosines = compute_score_cosines(
        states, student.items, teacher.compute_states(PREFIXES), teacher.items, DOUBLE
    )
    contrast = compute_infonce(cosines, WEIGHTS, CONFIG["hard_negatives"], CONFIG["temperature"])
    (entropy + CONFIG["alpha"] * contrast).backward()
    assert_matches(entropy, EXPECTED["cross_entropy"])
    assert_matches(contrast, EXPECTED["infonce"])
    assert_matches(
        split_by_parameter(student, student.gradient),
        to_named_weights(EXPECTED["student_gradient"]),
    )


def test_reference_gradient():
    model = load_model("reference")
    compute_cross_entropy(
        model(model.collate_prefixes(PREFIXES)), model.items, TARGETS, WEIGHTS, DOUBLE
    ).backward()
    assert_matches(
        split_by_parameter(model, model.gradient), to_named_weights(EXPECTED["reference_gradient"])
    )


def test_kl_is_distillation_less_the_teachers_entropy():
    student, teacher = (
        (m.compute_states(PREFIXES), m.items) for m in map(load_model, ["student", "teacher"])
    )
    kl = compute_distillation(*student, *teacher, WEIGHTS, DOUBLE) - compute_distillation(
        *teacher, *teacher, WEIGHTS, DOUBLE
    )
    assert_matches(kl, EXPECTED["kl"])
