"""The real client, against a mock of the server."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pandas as pd
import pytest
import yaml

import link_moe
from link_moe.cli.main import main
from tests.analysis.wandb_server import serving
from tests.analysis.wandb_support import interrupting, isolate_client
from tests.support import quick

pytestmark = pytest.mark.slow

MODELS = {"aa": "experts/aa", "mlp": "experts/mlp", "gate": "gate"}
TABLES = ["comparison", "overlap", "heuristic_pairs", "groups", "contributions"]


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving() as server:
        isolate_client(
            monkeypatch, tmp_path, WANDB_BASE_URL=server.url, WANDB_API_KEY="0" * 40, WANDB_DIR=str(tmp_path)
        )
        import wandb

        monkeypatch.setattr("link_moe.analysis.tracking._PAUSES", (0,))
        monkeypatch.setattr("link_moe.analysis.report.render", lambda run: "")
        yield server
        wandb.teardown()


@pytest.fixture(scope="module")
def untracked(tmp_path_factory, split_folder):
    out = tmp_path_factory.mktemp("untracked") / "run"
    link_moe.fit(split_folder, out=out, **quick("mlp", "aa"))
    return out


@pytest.fixture
def command(split_folder):
    options = json.dumps(quick("mlp", "aa")["options"])
    return ["run", str(split_folder), "--out=run", "--experts=mlp,aa", f"--options={options}", "--wandb=links"]


@pytest.fixture
def log(server, untracked, caplog):
    """Logs a finished run, and returns the warnings."""
    from link_moe.analysis.tracking import Tracker

    run = shutil.copytree(untracked, Path("run"))

    def log(**tables):
        caplog.clear()
        Tracker("links").log(run, "run", **tables)
        return "".join(each.getMessage() for each in caplog.records if each.name.startswith("link_moe"))

    return log


def assert_is_whole(server, models=MODELS):
    """One finished run for each model, with its curves once and its figures; and the gate's tables and artifact."""
    metrics = link_moe.load("run").metrics["test"]
    assert sorted(run.name for run in server.runs.values() if not run.deleted) == sorted(models)
    assert len({run.group for run in server.runs.values()}) == 1
    for name in models:
        [run] = server.named(name)
        sent = pd.DataFrame([row for row in run.history if "train/loss" in row])
        if name == "aa":  # it does not train
            assert sent.empty
        else:
            [file] = Path("run", MODELS[name]).glob("curves-*.csv")
            local = pd.read_csv(file).rename(columns={"step": "trainer/global_step"}).dropna(axis=1, how="all")
            pd.testing.assert_frame_equal(sent[local.columns], local, check_dtype=False)
        assert run.summary["test/mrr"] == metrics["mixture" if name == "gate" else name]["mrr"]
        assert run.state == "finished"
    [(gate_id, gate)] = [(key, run) for key, run in server.runs.items() if run.name == "gate" and not run.deleted]
    assert all(server.uploads.get(f"/run/{gate_id}/{gate.summary[name]['path']}") for name in TABLES)
    committed = {each["artifactSequence"]["name"] for each in server.artifacts.values() if each["state"] == "COMMITTED"}
    assert committed == {"run-mixture", *(f"run-{gate_id}-{name}" for name in TABLES)}


def assert_same_models(folder, other):
    first, second = (json.loads(Path(each, "manifest.json").read_text()) for each in (folder, other))
    assert (first["models"], first["digests"]) == (second["models"], second["digests"])


@pytest.mark.parametrize(
    ("refused", "in_body", "cause"),
    [
        ("file_stream", b"train/loss", "mlp's curves"),
        ("media/table/groups", b"", "gate's tables"),
        ("CommitArtifact", b"-overlap-", "gate's tables"),
        ("/artifact/run-mixture", b"", "upload"),
    ],
)
def test_what_the_server_refused_is_sent_by_the_next_attempt(server, log, refused, in_body, cause):
    """`Run.finish` returns as usual after each of these."""
    server.refuses = lambda request, body: refused in request and in_body in body and 403
    warning = log()
    assert "was not logged to W&B" in warning
    assert cause in warning
    server.refuses = lambda request, body: None
    assert log() == ""
    assert_is_whole(server)


@pytest.mark.parametrize(("lost", "cause"), [({"summary": {}}, "metrics"), ({"state": "running"}, "end of the run")])
def test_a_stream_that_broke_after_the_curves_is_not_taken_as_sent(server, log, lost, cause):
    def lose(request, body):
        if request == "Run":
            vars(server.named("mlp")[0]).update(lost)

    server.refuses = lose
    assert f"(the server lacks mlp's {cause})" in log()
    [receipt] = json.loads(Path("run/wandb.json").read_text()).values()
    assert receipt["sent"] == ["aa", "gate"]


def test_a_server_that_is_slow_to_show_an_upload_is_asked_again(server, log, monkeypatch):
    monkeypatch.setattr("link_moe.analysis.tracking._PAUSES", (0, 0))
    states = iter(["running", "finished"])

    def lag(request, body):
        if request == "Run" and server.runs[json.loads(body)["variables"]["name"]].name == "mlp":
            server.named("mlp")[0].state = next(states)

    server.refuses = lag
    assert log() == ""
    assert list(states) == []


def test_only_a_change_is_logged_again_and_an_older_receipt_is_kept(server, log):
    older = {"0" * 64: ["aa", "mlp", "gate"]}
    Path("run/wandb.json").write_text(json.dumps(older))
    groups = []
    for figure in (0.1, 0.1, 0.2):
        assert log(benchmark=pd.DataFrame({"mrr": [figure]})) == ""
        groups.append((len({run.group for run in server.runs.values()}), len(server.runs)))
    assert groups == [(1, 3), (1, 3), (2, 6)]
    assert older.items() < json.loads(Path("run/wandb.json").read_text()).items()


def test_training_is_logged_as_it_goes_and_resumes_in_the_same_runs(cli, server, command, untracked):
    with interrupting("MLP", epoch=2):
        assert main(command) == 130
    [mlp] = server.named("mlp")
    assert [row["epoch"] for row in mlp.history if {"train/loss", "valid/expected_mrr"} <= row.keys()] == [0, 1]
    assert mlp.state == "failed"
    with interrupting("GateModule", epoch=1):
        assert main(command) == 130
    [gate] = server.named("gate")
    gate.deleted = True  # as a user tidies up
    assert "warning" not in cli(*command).err.lower()
    assert_is_whole(server)
    assert_same_models("run", untracked)
    assert "already logged" in cli(*command).err


def test_a_sweeps_trial_resumes_as_its_one_run(cli, server, command, monkeypatch):
    for name, value in {"SWEEP_ID": "sweep", "RUN_ID": "trial", "PROJECT": "links"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    with interrupting("GateModule", epoch=1):
        assert main(command) == 130
    assert {key: len(run.history) for key, run in server.runs.items()} == {"trial": 1}
    cli(*command)
    assert_is_whole(server, ["gate"])


@pytest.mark.parametrize("failing", ["start", "row"])
def test_a_failure_during_training_is_one_warning_and_the_end_makes_up_for_it(
    cli, server, command, untracked, monkeypatch, failing
):
    import wandb

    def is_training():
        return not Path("run/metrics.json").exists()

    if failing == "start":
        server.refuses = lambda request, body: request == "UpsertBucket" and is_training() and 403
    else:
        working, broken = wandb.Run.log, Mock(side_effect=BrokenPipeError("gone"))
        monkeypatch.setattr(wandb.Run, "log", lambda *args, **kw: (broken if is_training() else working)(*args, **kw))
    [warning] = [line for line in cli(*command).err.splitlines() if line.startswith("warning")]
    assert "cannot log to W&B during training" in warning
    assert_is_whole(server)
    assert_same_models("run", untracked)


def test_a_benchmark_on_held_back_links_is_logged_as_it_trains(cli, server, split_folder, monkeypatch):
    given = {"datasets": [str(split_folder)], "seeds": [0], "experts": ["aa", "katz"], "gate_links": "train"}
    Path("held.yaml").write_text(yaml.safe_dump(given | {"options": {"gate": {"max_epochs": 2}}}))
    command = ["benchmark", "--config=held.yaml", "--wandb=links"]
    with interrupting("GateModule", epoch=1):
        assert main(command) == 130
    [gate] = server.named("gate")
    assert len(gate.history) == 1
    requests = []  # a clock that moves only while the server is asked whether a run can resume
    server.refuses = lambda request, body: requests.append(request)
    clock = SimpleNamespace(perf_counter=lambda: requests.count("RunResumeStatus"))
    monkeypatch.setattr("link_moe.analysis.benchmark.time", clock)
    cli(*command)
    assert set(pd.read_csv("runs/benchmark/held/results.csv").seconds.dropna()) == {0}
    assert sorted((run.name, run.state) for run in server.runs.values()) == [
        (name, "finished") for name in ("aa", "gate", "katz")
    ]
    assert [row.get("epoch") for row in gate.history] == [0, 1, None]
    assert "benchmark" in gate.summary
