"""Where `fit`, `validate`, `test` and `predict` run: on which devices, and in how many processes."""

import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only

from link_moe.errors import LinkMoeError, unknown_name
from link_moe.nn.distributed import AnyModelDDP
from link_moe.nn.hardware import Hardware

_SYNONYMS = {"gpu": "cuda", 32: "32-true", "32": "32-true", "bf16": "bf16-mixed"}  # Lightning's
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true")
_SECONDS_FOR_RANK_0 = 5


def placement(given: Any) -> dict[str, Any]:
    """The trainer's arguments that take the place of those `given`. An object that was given is kept."""
    found: dict[str, Any] = {}
    if isinstance(given.accelerator, str):
        found |= vars(Hardware.chosen(*(_SYNONYMS.get(word, word) for word in (given.accelerator, given.precision))))
    if isinstance(given.strategy, str):
        if given.strategy not in _STRATEGIES:
            raise unknown_name("strategy", given.strategy, _STRATEGIES)
        if given.strategy != "auto" or given.num_nodes > 1 or str(given.devices) != "1" or _processes_launched() > 1:
            found["strategy"] = AnyModelDDP()
    return found


def require_a_device_for_each_process(trainer: Trainer) -> None:
    """Or each process would train alone, and all would write to one folder."""
    if isinstance(strategy := trainer.strategy, DDPStrategy):
        launched, devices = _processes_launched(), strategy.num_processes * trainer.num_nodes
        if launched > 1 and launched != devices:
            raise LinkMoeError(
                f"{launched} processes were launched, but --trainer.devices times --trainer.num_nodes is {devices}"
            )
        assert strategy.cluster_environment is not None
        strategy.cluster_environment.validate_settings(strategy.num_processes, trainer.num_nodes)


def _rank() -> int:
    return rank_zero_only.rank  # type: ignore[attr-defined]


@contextmanager
def rank_zero_speaks() -> Iterator[None]:
    """Another rank reports only an error that rank 0 does not share, and so has not ended the job for."""
    log = logging.getLogger("link_moe")
    level = log.level
    if _rank():
        log.setLevel(logging.ERROR)
    try:
        yield
    except LinkMoeError as error:
        if not _rank():
            raise
        time.sleep(_SECONDS_FOR_RANK_0)
        raise LinkMoeError(f"rank {_rank()}: {error}") from error
    finally:
        log.setLevel(level)


@contextmanager
def ending_other_ranks(trainer: Trainer) -> Iterator[None]:
    """After a failure, the processes that this one started would wait for it, or fail with a traceback."""
    try:
        yield
    except BaseException:
        if trainer.strategy.launcher is not None:
            trainer.strategy.launcher.kill(signal.SIGKILL)
        raise


def _processes_launched() -> int:
    """By torchrun or by srun."""
    return int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)
