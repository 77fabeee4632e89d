"""Trains a peer: `peer.py NAME FILE THREADS DEVICE`. Each line of standard input is a step count.

A peer has our sizes. Its batches are already padded and on the device, and it reads its loss once
for each line, so it pays for no batch assembly or synchronisation.
"""

import sys
from importlib import import_module
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

DROPOUT = {"recbole": 0.082, "textbook finetune": 0.082, "textbook sa-caisr": 0.3}
STUDY_DROPOUT = 0.2


def create_recbole_step(weights, max_length, dropout, model_name="SASRec", loss_type="CE"):
    module = import_module(f"recbole.model.sequential_recommender.{model_name.lower()}")
    items, width = weights["items"].shape
    config = {
        "USER_ID_FIELD": "user",
        "ITEM_ID_FIELD": "item",
        "LIST_SUFFIX": "s",
        "ITEM_LIST_LENGTH_FIELD": "lengths",
        "NEG_PREFIX": "negative_",
        "MAX_ITEM_LIST_LENGTH": max_length,
        "device": device,
        "n_layers": 2,
        "n_heads": 1,
        "hidden_size": width,
        "inner_size": width,
        "hidden_dropout_prob": dropout,
        "attn_dropout_prob": dropout,
        "hidden_act": "relu",
        "layer_norm_eps": 1e-8,
        "initializer_range": 0.02,
        "loss_type": loss_type,
        "embedding_size": width,
        "num_layers": 2,
        "dropout_prob": dropout,
    }
    dataset = SimpleNamespace(num=lambda field: items + 1)
    model = getattr(module, model_name)(config, dataset).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-4, betas=(0.9, 0.98))

    def run_step(ids, targets):
        optimiser.zero_grad()
        batch = {"items": ids, "lengths": (ids > 0).sum(1), "item": targets + 1}
        if loss_type == "BPR":
            batch["negative_item"] = batch["item"].roll(1)
        loss = model.calculate_loss(batch)
        loss.backward()
        optimiser.step()
        return loss

    return run_step


name, file, threads, device = sys.argv[1:]
torch.set_num_threads(int(threads))
weights = {key: torch.tensor(values, device=device) for key, values in np.load(file).items()}
ids, targets = weights.pop("ids"), weights.pop("targets")
if name.startswith("recbole"):
    # "recbole MODEL" is the robustness study's peer, with one sampled negative.
    options = (STUDY_DROPOUT, name.split()[1], "BPR") if " " in name else (DROPOUT[name],)
    step = create_recbole_step(weights, ids.shape[2], *options)
    ids = ids.gather(2, (ids == 0).byte().argsort(dim=2, stable=True))  # it pads on the right
else:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import textbook

    kind = textbook.Finetune if name == "textbook finetune" else textbook.SACAISR
    step = kind(weights, DROPOUT[name]).run_step
batches = cycle(zip(ids, targets, strict=True))
for line in sys.stdin:
    losses = [step(*next(batches)).detach() for _ in range(int(line))]
    print(losses[-1].item(), flush=True)
