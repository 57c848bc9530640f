"""Two ranks train and score several models, and each saves what it saw.

python -m tests.devices.two_ranks FOLDER THREADS
"""

import gc
import os
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from lightning import Callback
from lightning.pytorch.utilities import rank_zero_only

from link_moe import EndToEndModule, GateModule, LinkDataModule, LinkMoeError
from link_moe.experts.heuristic import Heuristic
from link_moe.experts.mlp import MLP
from link_moe.gate.data import GateBatch, GateData
from link_moe.graph.nodes import NodeIds
from link_moe.paper.end_to_end import JointBatch
from link_moe.paper.gate import PaperGate
from link_moe.tasks.choice import split_graph
from link_moe.training.batches import TrainingBatch
from link_moe.training.trainable import AnyModelDDP
from tests.devices.support import quiet_trainer, small
from tests.gate.support import planted
from tests.support import as_set, communities, graph_of


class Awkward(MLP):
    """It has a parameter that no step uses, and batches of its own, of which rank 1 has one more."""

    def build(self, shape):
        super().build(shape)
        self.unused = torch.nn.Parameter(torch.randn(2))

    def training_batches(self, graph, rng):
        return [list(batch) for batch in super().training_batches(graph, rng)][: 2 + self.global_rank]

    def training_logits(self, batch):
        return super().training_logits(TrainingBatch(*batch))


MODELS = {name: partial(small, name) for name in ("gcn", "buddy", "ranker", "aa", "end_to_end")} | {
    "awkward": partial(Awkward, hidden_dim=8),
    "gate": partial(GateModule, max_epochs=1),
    "paper_gate": partial(PaperGate, max_settings=2, max_steps=5),
}


def groups():
    """Its test set has more pairs than one chunk, and fewer than two."""
    reference, features = communities()
    return split_graph("groups", NodeIds.numbered(120), graph_of(reference.edges, x=features), seed=0)


def data_for(name, split):
    if name.endswith("gate"):
        sizes = {"valid": (101, 50), "gate": (0, 4201), "test": (100, 33_001)}
        sets = {part: planted(part, *size, seed) for seed, (part, size) in enumerate(sizes.items())}
        data = GateData(["a", "b"], sets, 0, share=0.5 if name == "paper_gate" else None)
    else:
        data = LinkDataModule._of(split)
    data.predict_dataloader = data.test_dataloader  # with the pool
    return data


def measured(trainer, model, data):
    """The test figures, every test pair's logit, and how many pairs this process scored for that."""
    if isinstance(model, Heuristic | EndToEndModule):
        model.pairs_per_decode = 2500
    [figures] = trainer.test(model, data, verbose=False)
    method = "forward" if isinstance(data, GateData) else "decode"
    with patch.object(model, method, wraps=getattr(model, method)) as scorer:
        [(_, logits)] = trainer.predict(model, data)
    return {"figures": figures, "logits": logits, "scored": sum(len(call.args[-1]) for call in scorer.call_args_list)}


class Steps(Callback):
    """What each step learns from: its pairs or, for a batch without any, its values."""

    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, model, batch, index):
        batch = batch.step if isinstance(batch, JointBatch) else batch
        if isinstance(batch, GateBatch):
            self.seen.append(as_set(batch.positives.pairs) | as_set(batch.negatives.pairs))
        elif isinstance(batch, TrainingBatch | list):
            self.seen.append(as_set(batch[1]))
        else:
            self.seen.append({value for part in batch if torch.is_tensor(part) for value in part.flatten().tolist()})


def work(rank, folder, threads):
    os.environ["LOCAL_RANK"], rank_zero_only.rank = str(rank), rank
    torch.set_num_threads(threads)
    torch.distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    torch.manual_seed(rank)  # nothing may rest on equal seeds
    split, found = groups(), {}
    for name, make in MODELS.items():
        model, data, steps = make(), data_for(name, split), Steps()
        trainer = quiet_trainer(devices=2, strategy=AnyModelDDP(), callbacks=[steps], limit_val_batches=0)
        trainer.fit(model, data)
        state = {key: value.clone() for key, value in model.state_dict().items()}
        trainer.save_checkpoint(folder / f"{name}-of-{rank}.ckpt")
        found[name] = {"steps": steps.seen, "state": state, **measured(trainer, model, data)}
    sets = data.sets | {"valid": data.sets["valid"].take(np.arange(rank, 150))}
    try:
        quiet_trainer(devices=2, strategy=AnyModelDDP()).fit(GateModule(), GateData(["a", "b"], sets, None))
    except LinkMoeError as error:
        found["on other data"] = str(error)
    torch.save(found, folder / f"rank-{rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    gc.freeze()  # or each sweep would visit, and so copy, all that the imports made
    torch.multiprocessing.start_processes(work, (Path(sys.argv[1]), int(sys.argv[2])), 2, start_method="fork")
