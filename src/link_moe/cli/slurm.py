"""The processes that SLURM has started, which are not the tasks that a job has asked for."""

import os
import re

from lightning.pytorch.plugins.environments import SLURMEnvironment

from link_moe.errors import LinkMoeError


def in_slurm_job() -> bool:
    return "SLURM_NTASKS" in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ


def tasks_started() -> int:
    """Only srun describes a step. What is typed in the shell of `srun --pty` runs once, whatever the step's size."""
    return 1 if os.isatty(0) else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


class SlurmStep(SLURMEnvironment):
    """Lightning's own reads the job's sizes and nodes, though srun may have used only some of them."""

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
                f"give --trainer.devices {devices} --trainer.num_nodes {nodes}"
            )

    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning refuses `--ntasks`, since it does not read how the tasks were spread."""
