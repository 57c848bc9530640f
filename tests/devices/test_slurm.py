"""`fit` in the environments that sbatch, salloc and srun make."""

import os
import signal

import pytest
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

from link_moe.cli.lightning import _CLI
from tests.support import trained

FIT = ("fit", "--model", "cn", "--data.source")


def job(tasks, **more):
    """What a batch script or salloc's shell has, though it is one process."""
    return {"JOB_ID": 7, "JOB_NAME": "train", "NODELIST": "node[1-4]", "NNODES": 1, "NTASKS": tasks} | more


def step(tasks, layout, rank=0, nodes=1, **more):
    place = {"PROCID": rank, "LOCALID": rank % (tasks // nodes), "NODEID": rank // (tasks // nodes)}
    sizes = {"STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": nodes, "STEP_TASKS_PER_NODE": layout}
    return job(tasks, NNODES=nodes, STEP_NODELIST="node[3-4]", **place | sizes | more)


@pytest.fixture
def under(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(os, "isatty", lambda _: False)
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    monkeypatch.setattr("link_moe.cli.ranks._SECONDS_FOR_RANK_0", 0)
    return lambda variables: os.environ.update({f"SLURM_{name}": str(value) for name, value in variables.items()})


@pytest.fixture
def trainer_for(cli, ring_file, monkeypatch):
    """The trainer that `fit` makes, which then starts nothing."""

    def make(*flags):
        made = []
        monkeypatch.setattr(_CLI, "_run", lambda self, *_: made.append(self.trainer))
        cli(*FIT, ring_file, *flags)
        return made[0]

    return make


@pytest.mark.parametrize(
    "variables",
    [job(1, PROCID=0, LOCALID=0, NODEID=0), job(4), job(2, NTASKS_PER_NODE=2), job(4, JOB_NAME="bash"), step(1, "1")],
)
def test_one_task_starts_a_process_for_each_device(under, trainer_for, variables):
    under(variables)
    assert trainer_for().world_size == 1
    trainer = trainer_for("--trainer.devices", 2)
    assert trainer.world_size == 2
    assert not trainer.strategy.cluster_environment.creates_processes_externally


def test_so_does_a_command_typed_in_the_shell_of_a_step_with_several_tasks(under, trainer_for, monkeypatch):
    under(step(4, "4", JOB_NAME="bash"))
    monkeypatch.setattr(os, "isatty", lambda descriptor: descriptor == 0)
    assert trainer_for("--trainer.devices", 2).world_size == 2


@pytest.mark.parametrize("more", [{}, {"NTASKS_PER_NODE": 8}, {"JOB_NAME": "interactive"}])
def test_the_tasks_of_srun_are_the_ranks(under, trainer_for, more):
    under(step(4, "2(x2)", rank=3, nodes=2, **more))
    trainer = trainer_for("--trainer.devices", 2, "--trainer.num_nodes", 2)
    environment = trainer.strategy.cluster_environment
    assert (trainer.world_size, trainer.global_rank, trainer.local_rank, trainer.node_rank) == (4, 3, 1, 1)
    assert (environment.creates_processes_externally, environment.main_address) == (True, "node3")


def test_torchrun_inside_a_step_decides(under, trainer_for):
    under(step(2, "1(x2)", nodes=2))
    os.environ.update(TORCHELASTIC_RUN_ID="none", WORLD_SIZE="6", RANK="0", LOCAL_RANK="0")
    assert trainer_for("--trainer.devices", 3, "--trainer.num_nodes", 2).world_size == 6


def test_one_process_is_still_requeued_on_a_signal(under, trainer_for):
    under(job(4))
    environment = trainer_for()._accelerator_connector.cluster_environment
    assert isinstance(environment, SLURMEnvironment)
    assert (environment.auto_requeue, environment.requeue_signal) == (True, signal.SIGUSR1)


@pytest.mark.parametrize(
    ("variables", "flags", "cause"),
    [
        (step(4, "4"), (), "give --trainer.devices 4 --trainer.num_nodes 1"),
        (step(4, "2(x2)", nodes=2), ("--trainer.devices", 4), "give --trainer.devices 2 --trainer.num_nodes 2"),
        (step(4, "3,1", nodes=2), ("--trainer.devices", 2, "--trainer.num_nodes", 2), "--ntasks-per-node"),
        (job(4, NNODES=2), ("--trainer.devices", 2, "--trainer.num_nodes", 2), "srun or torchrun"),
        ({}, ("--trainer.num_nodes", 2), "srun or torchrun"),
    ],
)
def test_a_launch_that_would_wait_for_ever_is_refused(under, refusal, ring_file, monkeypatch, variables, flags, cause):
    under(variables)
    monkeypatch.setattr(_CLI, "_run", lambda *_: None)
    assert cause in refusal(*FIT, ring_file, *flags)


def test_a_run_does_not_resume_from_what_another_job_left(under, small_split, tmp_path):
    under(job(4))
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another program's")
    trained("mlp", small_split, max_epochs=1)
