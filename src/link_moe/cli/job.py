"""Starting and ending the processes of one `run`, `score` or `recommend`.

Lightning's launcher would start the others only after the first had imported it, and a list needs no Lightning. So they
are started here, before anything heavy is imported, with the variables that torchrun would give them.
"""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from subprocess import DEVNULL, Popen
from typing import TYPE_CHECKING, Any, NamedTuple

from link_moe.cli.ranks import not_started, processes_launched, rank_zero_speaks, require_launched, tasks_started
from link_moe.errors import LinkMoeError, LostProcessError

if TYPE_CHECKING:
    from link_moe.processes import Ranks

_LONGEST_WAIT = timedelta(days=2)  # one process may train an expert for that long while the others have none
_FLAGS = "--devices", "--num-nodes"


class Place(NamedTuple):
    """A process's number in the job and on its machine, and where the first process listens."""

    rank: int
    local_rank: int
    meeting: str


@contextmanager
def launched(given: dict[str, Any], *inputs: Any) -> Iterator["Ranks"]:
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
        from link_moe.processes import ALONE

        yield ALONE
        return
    if "-" in (*inputs, *given.values()):
        raise LinkMoeError("several processes cannot all read standard input; give a file")
    devices, nodes = devices or 1, nodes or 1
    with (
        _placed(devices, nodes) as place,
        rank_zero_speaks(lambda: place.rank),
        _joined(place, devices, nodes, given["accelerator"]) as ranks,
    ):
        yield ranks


@contextmanager
def _placed(devices: int, nodes: int) -> Iterator[Place]:
    if "WORLD_SIZE" in os.environ and (processes_launched() > 1 or devices * nodes == 1):
        require_launched(devices, nodes, _FLAGS)
        if "RANK" not in os.environ:
            raise LinkMoeError("$WORLD_SIZE is set, but not $RANK; unset it, or start the processes with torchrun")
        yield Place(rank := int(os.environ["RANK"]), int(os.environ.get("LOCAL_RANK", rank % devices)), "env://")
    elif tasks_started() > 1:
        from link_moe.cli.launching import SlurmStep

        (step := SlurmStep()).flags = _FLAGS
        with rank_zero_speaks(lambda: int(os.environ.get("SLURM_PROCID", 0))):
            step.validate_settings(devices, nodes)
        yield Place(step.global_rank(), step.local_rank(), f"tcp://{step.main_address}:{step.main_port}")
    elif nodes > 1:
        raise not_started(nodes, _FLAGS[1])
    else:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address, port = probe.getsockname()
        with _children(devices, {"MASTER_ADDR": address, "MASTER_PORT": str(port), "WORLD_SIZE": str(devices)}):
            yield Place(0, 0, f"tcp://{address}:{port}")


@contextmanager
def _children(devices: int, variables: dict[str, str]) -> Iterator[None]:
    """Each runs this same command."""
    command, ending = [sys.executable, *sys.orig_argv[1:]], threading.Lock()  # whoever takes it reports the job's end
    children = [
        Popen(command, stdin=DEVNULL, env=os.environ | variables | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank in range(1, devices)
    ]
    threading.Thread(target=_watch, args=(children, ending), daemon=True).start()
    try:
        yield
    except BaseException:
        ending.acquire()
        for child in children:
            child.kill()
        raise


@contextmanager
def _joined(place: Place, devices: int, nodes: int, accelerator: str) -> Iterator["Ranks"]:
    """The processes exchange arrays on the host, so gloo serves for GPUs too."""
    import torch

    from link_moe.processes import Ranks, working_with
    from link_moe.training.devices import Hardware

    if Hardware.chosen(accelerator).accelerator == "cuda":
        if devices > (count := torch.cuda.device_count()):
            raise LinkMoeError(f"--devices is {devices}, but torch sees {count} GPUs; give fewer, or --accelerator cpu")
        torch.cuda.set_device(place.local_rank)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // devices, 1))
    ranks = Ranks(place.rank, devices * nodes)
    torch.distributed.init_process_group("gloo", place.meeting, _LONGEST_WAIT, ranks.size, ranks.own)
    with working_with(ranks):
        yield ranks
    ranks.gathered(None)  # a process that left early would look lost
    torch.distributed.destroy_process_group()


def _watch(children: list[Popen], ending: threading.Lock) -> None:
    """The main thread may compute for minutes before it misses a process.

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
