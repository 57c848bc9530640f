"""Where a command runs: on which devices, and in how many processes."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only

from link_moe.cli.ranks import not_started, processes_launched, require_launched, tasks_started
from link_moe.errors import LinkMoeError, unknown_name
from link_moe.training.devices import Hardware
from link_moe.training.trainable import AnyModelDDP

_TRAINER_FLAGS = "--trainer.devices", "--trainer.num_nodes"


def in_slurm_job() -> bool:
    return "SLURM_NTASKS" in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ


class SlurmStep(SLURMEnvironment):
    """Lightning's own reads the job's sizes and nodes, though srun may have used only some of them."""

    flags = _TRAINER_FLAGS

    def world_size(self) -> int:
        return tasks_started()

    @property
    def main_address(self) -> str:
        if nodes := os.environ.get("SLURM_STEP_NODELIST"):
            os.environ.setdefault("MASTER_ADDR", self.resolve_root_node_address(nodes))
        return super().main_address

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        # `2(x3),1` is 2 tasks on each of 3 nodes, and 1 on a fourth.
        layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", str(self.world_size()))
        devices, *others = {int(count) for count in re.sub(r"\(x\d+\)", "", layout).split(",")}
        if others:
            raise LinkMoeError(f"srun spread its tasks unevenly, as {layout}; give it --ntasks-per-node")
        if (num_devices, num_nodes) != (devices, nodes := self.world_size() // devices):
            raise LinkMoeError(
                f"srun started {self.world_size()} tasks, and each takes one device; "
                f"give {self.flags[0]} {devices} {self.flags[1]} {nodes}"
            )

    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning refuses `--ntasks`, since it does not read how the tasks were spread."""


_SYNONYMS = {"gpu": "cuda", 32: "32-true", "32": "32-true", "bf16": "bf16-mixed"}  # Lightning's
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true")


def placement(given: Any) -> dict[str, Any]:
    """The trainer's arguments that take the place of those `given`. An object that was given is kept."""
    found: dict[str, Any] = {}
    if isinstance(given.accelerator, str):
        found |= vars(Hardware.chosen(*(_SYNONYMS.get(word, word) for word in (given.accelerator, given.precision))))
    if isinstance(given.strategy, str):
        if given.strategy not in _STRATEGIES:
            raise unknown_name("strategy", given.strategy, _STRATEGIES)
        if given.strategy != "auto" or given.num_nodes > 1 or str(given.devices) != "1" or processes_launched() > 1:
            found["strategy"] = AnyModelDDP()
    if in_slurm_job() and not TorchElasticEnvironment.detect():
        found["plugins"] = _plugins_under_slurm(given.plugins, found.get("strategy", given.strategy))
    return found


def _plugins_under_slurm(given: Any, strategy: Any) -> list[Any]:
    """Lightning would take any job for one whose processes srun has started, and so start none itself."""
    plugins = given if isinstance(given, list) else [given] * bool(given)
    if any(isinstance(each, ClusterEnvironment) for each in (*plugins, getattr(strategy, "cluster_environment", None))):
        return plugins
    starts_its_own = isinstance(strategy, DDPStrategy) and tasks_started() == 1
    return [*plugins, LightningEnvironment() if starts_its_own else SlurmStep()]


def require_a_device_for_each_process(trainer: Trainer) -> None:
    if not isinstance(strategy := trainer.strategy, DDPStrategy):
        return
    environment, devices, nodes = strategy.cluster_environment, strategy.num_processes, trainer.num_nodes
    assert environment is not None
    if not isinstance(environment, SlurmStep):  # which can say what to give
        require_launched(devices, nodes, _TRAINER_FLAGS)
    started_by_hand = not os.environ.keys().isdisjoint(("NODE_RANK", "GROUP_RANK"))
    if nodes > 1 and isinstance(environment, LightningEnvironment) and not started_by_hand:
        raise not_started(nodes, _TRAINER_FLAGS[1])
    environment.validate_settings(devices, nodes)


def own_rank() -> int:
    return rank_zero_only.rank  # type: ignore[attr-defined]


@contextmanager
def ending_other_ranks(trainer: Trainer) -> Iterator[None]:
    """After a failure, the processes that this one started would wait for it, or fail with a traceback."""
    try:
        yield
    except BaseException:
        if trainer.strategy.launcher is not None:
            trainer.strategy.launcher.kill(getattr(signal, "SIGKILL", signal.SIGTERM))  # which kills on Windows
        raise
