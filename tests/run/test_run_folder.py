import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import link_moe
from link_moe import LinkMoeError
from link_moe.arrays import write_arrays
from link_moe.graph.features import Features
from link_moe.run import gate_training, storage
from link_moe.run.caches import RunCaches
from link_moe.training import trainer
from tests.support import LEARNED, QUICK, all_pairs, graph_of, quick

EXPERTS = (*LEARNED, "aa")
PAIRS = all_pairs(120)[::37].array()


@pytest.fixture
def trainings(monkeypatch):
    """The class names of the models that get trained, each once."""
    names, train = set(), trainer.train

    def recording(make_model, *arguments, **kwargs):
        names.add(make_model.func.__name__)
        return train(make_model, *arguments, **kwargs)

    for module in (trainer, gate_training):
        monkeypatch.setattr(module, "train", recording)
    return names


def scores(run):
    return link_moe.load(run).score(PAIRS).score.tolist()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_repeating_a_run_trains_nothing(run_copy, finished_run, split_folder, trainings):
    link_moe.fit(split_folder, out=run_copy, **quick(*reversed(EXPERTS)))
    assert not trainings
    assert scores(run_copy) == scores(finished_run)


def test_adding_an_expert_trains_it_and_the_gate_and_equals_a_fresh_run(finished_run, split_folder, trainings):
    link_moe.fit(split_folder, out="run", **quick(*EXPERTS[1:]))
    trainings.clear()
    link_moe.fit(split_folder, out="run", **quick(*EXPERTS))
    assert trainings == {"GCN", "GateModule"}
    assert scores("run") == scores(finished_run)


def test_changing_an_option_retrains_that_expert_and_drops_its_old_weights(run_copy, split_folder, trainings):
    settings = quick(*EXPERTS)
    settings["options"]["mlp"] = QUICK["mlp"] | {"lr": 0.02}
    link_moe.fit(split_folder, out=run_copy, **settings)
    assert trainings == {"MLP", "GateModule"}
    for pattern in ("weights-*", "curves-*", "cost-*"):  # the gate has all three, and the heuristic only the first
        assert len(list(run_copy.rglob(pattern))) == len(EXPERTS) + (pattern == "weights-*")
    assert json.loads((run_copy / "manifest.json").read_text())["config"]["options"]["mlp"]["lr"] == 0.02


def test_a_finished_run_survives_a_change_that_fails(run_copy, finished_run, split_folder, monkeypatch):
    settings = quick(*EXPERTS)
    settings["options"]["mlp"] = QUICK["mlp"] | {"lr": 0.02}
    monkeypatch.setattr(link_moe.GateModule, "training_step", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        link_moe.fit(split_folder, out=run_copy, **settings)
    assert scores(run_copy) == scores(finished_run)
    assert RunCaches(run_copy).digest == RunCaches(finished_run).digest


def test_ctrl_c_reaches_the_caller(ring_file, monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    monkeypatch.setattr(link_moe.GateModule, "training_step", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        link_moe.fit(ring_file, **quick("cn"))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_a_run_keeps_a_second_out_until_it_is_killed_and_then_resumes(finished_run, split_folder, tmp_path, trainings):
    settings, out = quick(*EXPERTS), tmp_path / "run"
    arguments = [
        "run",
        split_folder,
        "--out",
        out,
        "--experts",
        ",".join(EXPERTS),
        "--options",
        json.dumps(settings["options"]),
    ]
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    with subprocess.Popen([sys.executable, "-m", "link_moe", *arguments], env=environment) as process:
        while process.poll() is None and not list(out.glob("experts/mlp/weights-*.pt")):
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(process.pid, os.WUNTRACED)
            before = contents(out)
            with pytest.raises(LinkMoeError, match="another run is writing"):
                link_moe.fit(split_folder, out=out, **settings)
            assert contents(out) == before
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(LinkMoeError, match="not finished"):
        link_moe.load(out)
    link_moe.fit(split_folder, out=out, **settings)
    assert "GateModule" in trainings
    assert not trainings & {"GCN", "MLP"}
    assert scores(out) == scores(finished_run)
    assert (out / "metrics.json").read_bytes() == (finished_run / "metrics.json").read_bytes()


def test_a_folder_that_holds_something_else_is_left_alone(run_copy, split_folder, ring_file, tmp_path):
    for name in ("notes.txt", "manifest.json", "video.partial"):
        (tmp_path / name[:5]).mkdir()
        (tmp_path / name[:5] / name).write_text("{}")
    before = contents(tmp_path)
    for data, settings, message in [
        (ring_file, {"out": run_copy}, "on other data"),
        (split_folder, {"out": run_copy, "seed": 1}, "with the seed 0"),
        (ring_file, {"out": "notes"}, "not empty"),
        (ring_file, {"out": "video"}, "not empty"),
        (ring_file, {"out": "manif"}, "not the manifest"),
        (ring_file, {"out": ring_file}, "Not a directory"),
    ]:
        with pytest.raises(LinkMoeError, match=message):
            link_moe.fit(data, experts="cn", **settings)
    assert contents(tmp_path) == before


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "deleted": Path.unlink,
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip_a_byte,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_damage_to_any_file_is_named_or_changes_no_score(run_copy, damage):
    expected, refused = scores(run_copy), set()
    (run_copy / ".link-moe.lock").unlink()
    for path, data in contents(run_copy).items():
        DAMAGE[damage](path)
        try:
            found = scores(run_copy)
        except LinkMoeError as error:
            found = expected if str(error).startswith(f"{path}: ") else error
            refused.add(path.name.partition("-")[0])
        assert found == expected
        path.write_bytes(data)
    assert refused >= {"manifest.json", "metrics.json", "nodes.json", "features.npz", "weights"}


def test_running_again_repairs_damage(run_copy, finished_run, split_folder, trainings):
    for pattern in ("experts/gcn/weights-*", "experts/ncn/logits-*-test.npy", "heuristics/gate.npy", "data/nodes.json"):
        DAMAGE["cut"](next(run_copy.glob(pattern)))
    link_moe.fit(split_folder, out=run_copy, **quick(*EXPERTS))
    assert trainings == {"GCN"}
    assert scores(run_copy) == scores(finished_run)


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_opening_a_run_executes_nothing(run_copy):
    torch.save({"state": MakesFolder()}, next(run_copy.glob("gate/weights-*")))
    with pytest.raises(LinkMoeError, match="cannot be read"):
        link_moe.load(run_copy)
    assert not Path("executed").exists()


def test_a_later_format_asks_for_an_upgrade(run_copy):
    (run_copy / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(LinkMoeError, match="upgrade link-moe"):
        link_moe.load(run_copy)


def test_a_stored_graph_keeps_direction_sides_types_and_weights(tmp_path):
    kinds = {
        "directed": True,
        "side": [False, True, True],
        "edge_type": [0, 2],
        "num_relations": 4,
        "edge_weight": [2, 3],
    }
    graph = graph_of([(0, 1), (2, 0)], x=Features(np.eye(3)), **kinds)
    storage.write_stored_graph(tmp_path / "graph.npz", graph)
    found = storage.read_graph(tmp_path / "graph.npz", graph.features, graph.digest)
    assert {name: torch.as_tensor(getattr(found, name)).tolist() for name in kinds} == kinds


@pytest.mark.parametrize("keys", [[3, 1], [1, 1], [-1, 1], [1, 9], [1.0, 3.0]])
def test_stored_links_that_would_send_a_kernel_out_of_bounds_are_refused(tmp_path, keys):
    write_arrays(path := tmp_path / "graph.npz", {"num_nodes": 3, "num_relations": 0, "directed": True, "keys": keys})
    with pytest.raises(LinkMoeError, match="not sorted, or lie outside 3 nodes"):
        storage.read_graph(path, None, "any digest")
