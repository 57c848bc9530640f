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
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from subprocess import PIPE, Popen
from typing import TYPE_CHECKING, Any, NamedTuple

from link_moe.cli.ranks import not_started, processes_launched, rank_zero_speaks, require_launched, tasks_started
from link_moe.errors import LinkMoeError, LostProcessError

if TYPE_CHECKING:
    from link_moe.processes import Ranks

_LONGEST_WAIT = timedelta(days=2)  # one process may train an expert for that long while the others have none
_FLAGS = "--devices", "--num-nodes"
_IS_CHILD = "LINK_MOE_IS_CHILD"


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
    with _job(given.pop("devices"), given.pop("num_nodes"), given["accelerator"], [*inputs, *given.values()]) as ranks:
        from link_moe.arrays import mapping_large_arrays

        with mapping_large_arrays():
            yield ranks


@contextmanager
def _job(devices: int | None, nodes: int | None, accelerator: str, inputs: list[Any]) -> Iterator["Ranks"]:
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
    if any(isinstance(each, str) and (each in ("-", "/dev/stdin") or _is_pipe(each)) for each in inputs):
        raise LinkMoeError("several processes cannot all read standard input or a pipe; give a file")
    devices, nodes = devices or 1, nodes or 1
    with (
        _placed(devices, nodes) as place,
        rank_zero_speaks(lambda: place.rank),
        _joined(place, devices, nodes, accelerator) as ranks,
    ):
        yield ranks


def _is_pipe(name: str) -> bool:
    with suppress(OSError):  # some arguments are too long to name a file
        return Path(name).is_fifo()
    return False


@contextmanager
def _placed(devices: int, nodes: int) -> Iterator[Place]:
    if tasks_started() > 1 and not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        from link_moe.cli.launching import SlurmStep

        (step := SlurmStep()).flags = _FLAGS
        with rank_zero_speaks(lambda: int(os.environ.get("SLURM_PROCID", 0))):
            step.validate_settings(devices, nodes)
        yield Place(step.global_rank(), step.local_rank(), f"tcp://{step.main_address}:{step.main_port}")
    elif "WORLD_SIZE" in os.environ and (processes_launched() > 1 or devices * nodes == 1):
        require_launched(devices, nodes, _FLAGS)
        if unset := next((name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ), None):
            raise LinkMoeError(f"$WORLD_SIZE is set, but not ${unset}; unset it, or start the processes with torchrun")
        if _IS_CHILD in os.environ:
            threading.Thread(target=_end_with_parent, daemon=True).start()
        yield Place(rank := int(os.environ["RANK"]), int(os.environ.get("LOCAL_RANK", rank % devices)), "env://")
    elif nodes > 1:
        raise not_started(nodes, _FLAGS[1])
    else:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address, port = probe.getsockname()
        with _children(devices, {"MASTER_ADDR": address, "MASTER_PORT": str(port), "WORLD_SIZE": str(devices)}):
            yield Place(0, 0, f"tcp://{address}:{port}")


@contextmanager
def _children(devices: int, variables: dict[str, str]) -> Iterator[None]:
    """Each runs this same command, in a session of its own so that Ctrl-C reaches only this process."""
    command, ending = [sys.executable, *sys.orig_argv[1:]], threading.Lock()  # whoever takes it reports the job's end
    shared = os.environ | variables | {_IS_CHILD: "1"}
    children = [
        Popen(command, stdin=PIPE, start_new_session=True, env=shared | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in map(str, range(1, devices))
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
    # Imported later, as by Lightning, this would keep the group in its default arguments. The group's threads would
    # then outlive the job, and could abort the process while Python exits.
    import torch.distributed.nn
    from threadpoolctl import threadpool_limits

    from link_moe.processes import Ranks, working_with
    from link_moe.training.devices import Hardware

    if Hardware.chosen(accelerator).accelerator == "cuda":
        if devices > (count := torch.cuda.device_count()):
            raise LinkMoeError(f"--devices is {devices}, but torch sees {count} GPUs; give fewer, or --accelerator cpu")
        torch.cuda.set_device(place.local_rank)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(threads := max(torch.get_num_threads() // devices, 1))
        threadpool_limits(threads)  # NumPy's and SciPy's
        os.environ["OMP_NUM_THREADS"] = str(threads)  # and those of a library that is loaded later
    ranks = Ranks(place.rank, devices * nodes)
    torch.distributed.init_process_group("gloo", place.meeting, _LONGEST_WAIT, ranks.size, ranks.own)
    with working_with(ranks):
        yield ranks
    ranks.gathered(None)  # a process that left early would look lost
    torch.distributed.destroy_process_group()


def _end_with_parent() -> None:
    """Its end of the pipe closes however it dies."""
    os.read(0, 1)
    os._exit(2)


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
