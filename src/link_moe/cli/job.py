"""Starting and ending the processes of one `run`, `score` or `recommend`."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from subprocess import Popen
from typing import Any

from link_moe.errors import LinkMoeError
from link_moe.processes import ALONE, LostProcessError, Ranks, working_with
from link_moe.training.devices import Hardware

_LONGEST_WAIT = timedelta(days=2)  # one process may train an expert for that long while the others have none
_FLAGS = "--devices", "--num-nodes"


@contextmanager
def launched(given: dict[str, Any], *inputs: Any) -> Iterator[Ranks]:
    """Takes `devices` and `num_nodes` out of `given`. Every process will read the `inputs`, and any file in `given`.

    Without those flags only torchrun makes a job, so that the tasks of srun may still each have a run of their own.
    """
    devices, nodes = given.pop("devices"), given.pop("num_nodes")
    for flag, count in zip(_FLAGS, (devices, nodes), strict=True):
        if count is not None and count < 1:
            raise LinkMoeError(f"{flag} must be a whole number above 0, not {count}")
    if "TORCHELASTIC_RUN_ID" in os.environ:
        devices = devices or int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = nodes or int(os.environ["WORLD_SIZE"]) // int(os.environ["LOCAL_WORLD_SIZE"])
    elif (devices or 1) * (nodes or 1) == 1:
        yield ALONE
        return
    if "-" in (*inputs, *given.values()):
        raise LinkMoeError("several processes cannot all read standard input; give a file")
    with _started(devices or 1, nodes or 1, given["accelerator"]) as ranks, working_with(ranks):
        yield ranks


@contextmanager
def _started(devices: int, nodes: int, accelerator: str) -> Iterator[Ranks]:
    """The processes exchange arrays on the host, so gloo serves for GPUs too."""
    import torch
    from lightning.fabric import Fabric
    from lightning.fabric.strategies import DDPStrategy

    from link_moe.cli.launching import environment_for_job, rank_zero_speaks, require_launched
    from link_moe.training.trainer import without_lightning_greetings

    with rank_zero_speaks():
        has_gpus = Hardware.chosen(accelerator).accelerator == "cuda"
        if has_gpus and devices > (count := torch.cuda.device_count()):
            raise LinkMoeError(f"--devices is {devices}, but torch sees {count} GPUs; give fewer, or --accelerator cpu")
        environment = environment_for_job(_FLAGS)
        require_launched(environment, devices, nodes, _FLAGS)
        strategy = DDPStrategy(cluster_environment=environment, process_group_backend="gloo", timeout=_LONGEST_WAIT)
        ending = threading.Lock()  # whoever takes it reports how the job ended
        with without_lightning_greetings():
            fabric = Fabric(accelerator="cpu", strategy=strategy, devices=devices, num_nodes=nodes)
            children: list[Popen] = getattr(strategy.launcher, "procs", [])
            threading.Thread(target=_watch, args=(children, ending), daemon=True).start()
            fabric.launch()
        if has_gpus:
            torch.cuda.set_device(fabric.local_rank)
        try:
            yield (ranks := Ranks(fabric.global_rank, fabric.world_size))
            ranks.gathered(None)  # a process that left early would look lost
        except BaseException:
            ending.acquire()
            for child in children:
                child.kill()
            raise


def _watch(children: list[Popen], ending: threading.Lock) -> None:
    """The main thread may compute for minutes before it misses a process, and Lightning would kill it without a word.

    Every file of a run is written whole or not at all, so it can end anywhere.
    """
    while not (failed := [(rank, child.returncode) for rank, child in enumerate(children, 1) if child.poll()]):
        time.sleep(0.05)
    ending.acquire()
    rank, status = failed[0]
    how = f"was ended by signal {-status}" if status < 0 else f"failed with status {status}"
    print(f"link-moe: error: {LostProcessError(f'process {rank} of the job {how}')}", file=sys.stderr, flush=True)
    for child in children:
        child.kill()
    os._exit(2)
