"""One `run` or `recommend` in two real processes."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from link_moe.processes import Ranks
from tests.support import quick

ASKED = quick("ranker", "gcn", "mlp", "als", "itemknn", "aa")
FLAGS = ["--experts", ",".join(ASKED["experts"]), "--options", json.dumps(ASKED["options"]), "--accelerator", "cpu"]
PYTHON = [sys.executable, "-m"]
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


@pytest.mark.slow
@pytest.mark.slowest
def test_a_job_that_loses_a_process_says_so_and_resumes_to_the_run_of_one_process(split_folder, cli):
    run = [*PYTHON, "link_moe", "run", split_folder, "--out", "two", *FLAGS, "--devices", "2"]
    with psutil.Popen(run, env=ONE_THREAD, stderr=subprocess.PIPE, text=True) as first:
        next(line for line in first.stderr if re.match(r"ranker, \w+ done", line))  # each process trained one
        [worker] = first.children()
        worker.kill()
        [error] = [line for line in first.stderr if "error" in line.lower()]
    assert first.returncode == 2
    assert re.match("link-moe: error: .* of the job .*; repeat the command", error)

    done = subprocess.run(run, env=ONE_THREAD, capture_output=True, text=True, check=True, timeout=300)
    assert done.stderr.count("ranker is already trained") == done.stderr.count("saved in") == 1
    assert done.stdout.count("Protocol") == 1
    cli("run", split_folder, "--out", "one", *FLAGS)
    one, two = (pd.json_normalize(json.loads(Path(each, "metrics.json").read_text())) for each in ("one", "two"))
    pd.testing.assert_frame_equal(one, two, atol=1e-6)


@pytest.mark.slow
def test_under_torchrun_two_processes_list_the_rows_of_one(finished_run, cli):
    asked = ["recommend", finished_run, "--per-node", "5", "--accelerator", "cpu", "--out"]
    torchrun = [*PYTHON, "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    torchrun += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", "-m", "link_moe"]
    subprocess.run([*torchrun, *asked, "two.csv.gz"], env=ONE_THREAD, check=True, timeout=300)
    cli(*asked, "one.csv")
    pd.testing.assert_frame_equal(pd.read_csv("one.csv"), pd.read_csv("two.csv.gz"), rtol=1e-5)


@pytest.mark.slow
def test_two_processes_that_the_command_starts_score_as_one_does(finished_run, split_folder, cli):
    asked = ["score", finished_run, "--pairs", split_folder / "test_pos.txt", "--accelerator", "cpu"]
    subprocess.run([*PYTHON, "link_moe", *asked, "--out", "two.csv", "--devices", "2"], check=True, timeout=300)
    cli(*asked, "--out", "one.csv")
    pd.testing.assert_frame_equal(pd.read_csv("one.csv"), pd.read_csv("two.csv"), rtol=1e-5)


GATHERING = """
import sys, weakref, numpy as np, torch
from link_moe.cli.job import Place, _joined

def of(rank):
    large = np.arange(20_000.0 * (rank + 1)).reshape(100, -1) + rank
    return [large, large.T, large[::2], np.frombuffer(large.tobytes()), large[:0], "é", {"more": [large + 1] * rank}]

with _joined(Place(own := int(sys.argv[2]), own, sys.argv[1]), 2, 1, "cpu") as ranks:
    import torch.distributed.nn  # as Lightning does
    group = weakref.ref(torch.distributed.group.WORLD)
    np.testing.assert_equal(ranks.gathered(of(own)), [of(0), of(1)])
assert group() is None
"""


def test_large_arrays_of_any_layout_reach_the_other_process_and_the_group_ends_with_the_job(tmp_path):
    meeting = (tmp_path / "meeting").as_uri()
    processes = [subprocess.Popen([sys.executable, "-c", GATHERING, meeting, rank]) for rank in "01"]
    assert [each.wait(timeout=120) for each in processes] == [0, 0]


def test_a_worker_ends_when_the_first_process_is_killed_before_they_have_met(ring_file):
    with psutil.Popen([*PYTHON, "link_moe", "recommend", ring_file, "--devices", "2"], stderr=subprocess.PIPE) as first:
        while not (workers := first.children()):
            assert first.poll() is None
            time.sleep(0.01)
        first.kill()
        try:
            assert first.communicate(timeout=60)[1].splitlines() == [b"starting link-moe recommend"]  # all closed it
        finally:
            with suppress(psutil.NoSuchProcess):
                workers[0].kill()


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        (["--devices", 0], {}, "--devices must be a whole number above 0"),
        (["--num-nodes", 2], {}, "--num-nodes is 2, but only one process was started"),
        (["--devices", 2], {"WORLD_SIZE": "4"}, "4 processes were launched, but --devices times --num-nodes is 2"),
        (["--devices", 2], {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}, "--num-nodes 2"),
        (["--devices", 2], {"WORLD_SIZE": "2"}, "$WORLD_SIZE is set, but not $RANK"),
        (["--devices", 2], {"WORLD_SIZE": "2", "RANK": "0"}, "$WORLD_SIZE is set, but not $MASTER_ADDR"),
        (["--devices", 2, "--features", "-"], {}, "cannot all read standard input"),
        (["--devices", 2, "--features", "/dev/stdin"], {}, "cannot all read standard input"),
    ],
)
def test_a_job_that_cannot_start_is_refused(refusal, ring_file, monkeypatch, flags, variables, cause):
    monkeypatch.setattr(os, "environ", dict(os.environ) | variables)
    monkeypatch.setattr(os, "isatty", lambda _: False)
    assert cause in refusal("run", ring_file, *flags)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 100, 101])
@pytest.mark.parametrize("size", [1, 3])
def test_the_pieces_cover_the_rows_once_and_evenly(length, size):
    pieces = [np.arange(length)[rows] for rows in Ranks(0, size).cut(length, 10)]
    assert np.concatenate(pieces).tolist() == list(range(length))
    assert max(map(len, pieces)) <= min(10, min(map(len, pieces)) + 1)
    assert len(pieces) % size == 0 or length < size


@pytest.mark.parametrize("size", [1, 2, 5])
def test_no_rank_gets_more_work_than_another_and_one_item(size):
    for costs in np.random.default_rng(0).exponential(size=(20, 11)):
        work = np.bincount(Ranks(0, size).owners(costs.tolist()), costs, size)
        assert len(work) == size
        assert np.ptp(work) <= costs.max()
