"""Small models, and single steps of them."""

from dataclasses import asdict
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.utilities import move_data_to_device

from link_moe import EndToEndModule
from link_moe.experts.registry import expert_class
from tests.support import EVERY_LEARNED, QUICK

UNTYPED = [name for name in EVERY_LEARNED if not expert_class(name).needs_edge_types]
SMALL = QUICK | {
    "ranker": QUICK["ranker"] | {"steps": 6, "most_folds": 2, "non_links": 500},
    "buddy": QUICK["buddy"] | {"max_epochs": 2},
    "node2vec": QUICK["node2vec"] | {"walks_per_node": 1},
    "nbfnet": QUICK["nbfnet"] | {"batch_size": 16, "num_layers": 3},
    "seal": QUICK["seal"] | {"batch_size": 16},
    "gate": {"max_epochs": 2},
}


def small(name):
    if name == "end_to_end":
        options = {member: SMALL[member] for member in ("gcn", "ncn")}
        return EndToEndModule(("gcn", "ncn", "aa"), options, folds=2, negatives_per_link=1)
    return expert_class(name)(**SMALL.get(name, {}))


def quiet_trainer(**options):
    silent = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(accelerator="cpu", max_epochs=1, num_sanity_val_steps=0, **silent | options)


@cache
def pretrained(name, split):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        expert = small(name)
        expert.construct(asdict(split.graph.shape))
        expert.pretrain(split.graph)
    return expert


def first_loss(expert, graph):
    """Of the same batch each time, moved as Lightning moves it."""
    torch.manual_seed(0)
    batch = next(iter(expert.training_batches(graph, np.random.default_rng(0))))
    with patch.object(expert, "log"):
        return expert.train().training_step(move_data_to_device(batch, expert.device))


def gradient(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([each.grad.flatten().cpu() for each in model.parameters() if each.grad is not None])
