"""The real client, offline. What it recorded is read back from its transaction logs."""

import io
import json
import runpy
import shutil
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import pandas as pd
import pytest
import yaml

import link_moe
from link_moe import analysis
from link_moe.cli.main import main
from tests.analysis.pages import words
from tests.analysis.wandb_support import interrupting, isolate_client
from tests.support import QUICK, ROOT, quick
from tests.typed.graphs import company, write_triple_folder

STEP = "trainer/global_step"
CONFIGS = ROOT / "configs" / "wandb"
RUN = "--experts", "mlp,aa", "--options", json.dumps(quick("mlp")["options"])
SIZES = {"old": 16, "new": 12}
_HEADER, _BLOCK = 7, 32768


@dataclass
class Logged:
    run: object = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    artifacts: list = field(default_factory=list)
    folder: Path = None

    def table(self, name):
        saved = json.loads((self.folder / "files" / self.history[-1][f"{name}.path"]).read_text())
        return pd.DataFrame(saved["data"], columns=saved["columns"])


def payloads(data):
    """LevelDB's log format: pieces with a header of checksum, length and kind, which never cross a block."""
    place, payload = _HEADER, b""
    while place + _HEADER <= len(data):
        if (room := -place % _BLOCK) < _HEADER:
            place += room
        _, length, kind = struct.unpack_from("<IHB", data, place)
        payload += data[place + _HEADER : place + _HEADER + length]
        place += _HEADER + length
        if kind in (1, 4):  # whole, or last
            yield payload
            payload = b""


def read_back(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    found = []
    for file in Path(folder).glob("wandb/offline-run-*/*.wandb"):
        found.append(logged := Logged(folder=file.parent))
        for record in map(Record.FromString, payloads(file.read_bytes())):
            kind = record.WhichOneof("record_type")
            logged.run = record.run if kind == "run" else logged.run
            logged.config |= values([*record.run.config.update, *record.config.update])
            logged.summary |= values(record.summary.update)
            logged.history += [values(record.history.item)] * (kind == "history")
            logged.artifacts += [record.artifact] * (kind == "artifact")
    return found


@pytest.fixture(scope="module", autouse=True)
def offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate_client(patch, tmp_path_factory.mktemp("wandb"), WANDB_MODE="offline")
        yield


@pytest.fixture
def wandb(offline):
    import wandb

    yield wandb
    wandb.teardown()


@pytest.fixture(scope="module")
def tracked(offline, tmp_path_factory, split_folder):
    import wandb

    folder = tmp_path_factory.mktemp("tracked")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("WANDB_RUN_ID", "shared")
        assert main(["run", str(split_folder), "--out", "my run", *RUN, "--wandb", "links"]) == 0
        wandb.teardown()
    return folder / "my run", {each.run.display_name: each for each in read_back(folder)}


def test_a_mixture_is_a_group_with_a_run_for_each_expert_and_the_gate(tracked):
    folder, logged = tracked
    metrics = link_moe.load(folder).metrics
    assert {name: each.run.job_type for name, each in logged.items()} == {
        "aa": "expert",
        "mlp": "expert",
        "gate": "gate",
    }
    [(project, group)] = {(each.run.project, each.run.run_group) for each in logged.values()}
    assert (project, group[:7]) == ("links", "my run-")
    assert len({each.run.run_id for each in logged.values()}) == 3
    assert QUICK["mlp"].items() <= logged["mlp"].config["options"].items()
    for name, model in {"aa": "aa", "mlp": "mlp", "gate": "mixture"}.items():
        for part in ("valid", "test"):
            assert {key: logged[name].summary[f"{part}/{key}"] for key in metrics[part][model]} == metrics[part][model]


@pytest.mark.parametrize(("name", "place"), [("mlp", "experts/mlp"), ("gate", "gate")])
def test_the_curves_are_those_of_the_local_csv(tracked, name, place):
    [file] = (tracked[0] / place).glob("curves-*.csv")
    local = pd.read_csv(file).rename(columns={"step": STEP}).dropna(axis=1, how="all")
    assert len(local) > 1
    sent = pd.DataFrame([row for row in tracked[1][name].history if "train/loss" in row])
    pd.testing.assert_frame_equal(sent[local.columns], local)


@pytest.mark.parametrize("name", ["comparison", "overlap", "heuristic_pairs", "groups", "contributions"])
def test_the_tables_are_the_analyses(tracked, name):
    expected = getattr(analysis, name)(tracked[0])
    expected = expected.reset_index(drop=expected.index.name is None)
    pd.testing.assert_frame_equal(tracked[1]["gate"].table(name), expected, check_dtype=False)


def test_the_artifact_is_a_working_model(tracked):
    [model] = [each for each in tracked[1]["gate"].artifacts if each.type == "model"]
    for entry in model.manifest.contents:
        Path(entry.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(entry.local_path, entry.path)
    pd.testing.assert_frame_equal(*(link_moe.load(folder).recommend(top=20) for folder in (".", tracked[0])))


def test_the_dashboard_builds_and_names_only_what_is_logged(tracked):
    view = runpy.run_path(str(CONFIGS / "dashboard.py"))["dashboard"]("team", "links")
    assert "test/expected_mrr" in view._to_model().model_dump_json()
    rows = [row for each in tracked[1].values() for row in each.history]
    summaries = [each.summary for each in tracked[1].values()]
    needs = {
        "LinePlot": lambda panel: ({panel.x, *panel.y}, rows),
        "BarPlot": lambda panel: (set(panel.metrics), summaries),
        "ScatterPlot": lambda panel: ({panel.x, panel.y}, summaries),
        "WeavePanelSummaryTable": lambda panel: ({f"{panel.table_name}.path"}, rows),
    }
    for panel in [panel for section in view.sections for panel in section.panels]:
        keys, places = needs[type(panel).__name__](panel)
        assert any(keys <= place.keys() for place in places), keys


def test_a_failure_keeps_the_run_and_repeating_logs_only_what_is_missing(
    cli, wandb, tracked, split_folder, monkeypatch
):
    shutil.copytree(tracked[0], "run")
    monkeypatch.setattr("link_moe.analysis.report.render", lambda run: "")  # three pages would triple the time
    command = "run", split_folder, "--out", "run", *RUN, "--wandb", "other"
    with monkeypatch.context() as patch:
        patch.setattr(wandb.Run, "log_artifact", Mock(side_effect=wandb.errors.CommError("no answer")))
        printed = cli(*command)
    assert "is saved, but was not logged to W&B (no answer)" in printed.err
    assert "Traceback" not in printed.err
    assert "mixture" in printed.out
    assert "logged to W&B as the group run-" in cli(*command).err
    assert "already logged" in cli(*command).err
    assert sorted(each.run.display_name for each in read_back(".")) == ["aa", "gate", "mlp"]


def test_an_interrupted_run_has_its_curves_so_far_and_repeating_replaces_it(cli, wandb, split_folder, monkeypatch):
    monkeypatch.setattr("link_moe.analysis.report.render", lambda run: "")
    command = ["run", str(split_folder), "--out", "run", *RUN, "--wandb", "links"]
    with interrupting("MLP", epoch=2):
        assert main(command) == 130
    assert {each.run.display_name: len(each.history) for each in read_back(".")} == {"mlp": 2}
    cli(*command)
    wandb.teardown()
    found = sorted((each.run.display_name, [row.get("epoch") for row in each.history]) for each in read_back("."))
    assert found == [("aa", []), ("gate", [0, 1, None]), ("mlp", [0, 1, 2])]


def test_in_a_sweep_a_mixture_is_the_one_run_of_its_trial(wandb, tracked, monkeypatch):
    from link_moe.analysis.tracking import Tracker

    for name, value in {"SWEEP_ID": "sweep", "RUN_ID": "trial", "PROJECT": "links"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    Tracker("links").log(shutil.copytree(tracked[0], Path("run")), "run")
    assert [(each.run.display_name, each.run.run_id) for each in read_back(".")] == [("gate", "trial")]


def test_a_benchmark_logs_its_own_gate_though_another_replaced_it(cli, wandb, split_folder):
    for name, epochs in (("first", 1), ("second", 2)):
        given = {"datasets": [str(split_folder)], "seeds": [0], "experts": ["aa", "katz"]}
        Path(f"{name}.yaml").write_text(yaml.safe_dump(given | {"options": {"gate": {"max_epochs": epochs}}}))
        cli("benchmark", "--config", f"{name}.yaml")
    cli("benchmark", "--config", "first.yaml", "--wandb", "links")
    wandb.teardown()
    logged = {each.run.display_name: each for each in read_back(".")}
    assert logged.keys() == {"aa", "katz", "gate"}
    assert logged["gate"].run.run_group.startswith("first-groups-0-")
    assert logged["gate"].config["options"]["max_epochs"] == 1
    figure = logged["gate"].table("benchmark").set_index("model").expected_mrr["mixture"]
    assert figure == pytest.approx(logged["gate"].summary["test/expected_mrr"])


def test_the_sweep_runs_as_the_agent_would_start_it(cli, wandb, monkeypatch, split_folder):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args

    sweep, drawn = yaml.safe_load((CONFIGS / "sweep.yaml").read_text()), {}
    for name, each in sweep["parameters"].items():
        drawn[name] = {"value": each.get("value") or each.get("max") or each["values"][0]}
    macros = create_sweep_command_args({"args": drawn}) | {"env": [], "program": [sweep["program"]]}
    parts = [macros[word[2:-1]] if word[:2] == "${" else [word] for word in create_sweep_command(sweep["command"])]
    program, *words = (word for part in parts for word in part)
    assert program == "link-moe"
    for folder in ("experts", "configs"):
        Path(folder).symlink_to(ROOT / folder)
    Path("drawn.yaml").write_text(yaml.safe_dump(drawn))
    for trial in ("one", "two"):  # the second must not trip over the first's files
        for name, value in {"SWEEP_ID": "sweep", "RUN_ID": trial, "SWEEP_PARAM_PATH": "drawn.yaml"}.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        cli(*words, "--trainer.max_epochs=2", f"--data.source={split_folder}")
        wandb.teardown()
    first, _ = sorted(read_back("."), key=lambda each: each.run.run_id)
    assert (first.config["lr"], first.config["hidden_dim"]) == (0.03, 32)
    metric = sweep["metric"]["name"]
    sent = [row[metric] for row in first.history if metric in row]
    assert len(sent) == 2
    assert pd.read_csv(min(Path("runs").rglob("metrics.csv")))[metric].dropna().tolist() == pytest.approx(sent)


@pytest.fixture(scope="module")
def triples(tmp_path_factory):
    """Two graphs. One test triple of the second names an entity without links."""
    home = tmp_path_factory.mktemp("typed")
    old, new = (write_triple_folder(home / name, company(name, people=size), 5) for name, size in SIZES.items())
    with (new / "test.txt").open("a") as file:
        file.write("stranger\tbased_in\tnewcity0\n")
    return old, new


def test_a_typed_run_on_a_new_graph_is_logged_and_reported_as_such(cli, wandb, triples):
    options = {"complex": {"rank": 8}, "ranker": {"steps": 10, "most_folds": 2}, "gate": {"max_epochs": 1}}
    flags = "--experts", "complex,ranker", "--options", json.dumps(options), "--out", "run", "--wandb", "links"
    cli("run", triples[0], "--test-graph", triples[1], *flags)
    wandb.teardown()
    logged = {each.run.display_name: each.summary for each in read_back(".")}
    assert len(read_back(".")) == 3
    parts = {name: {key.partition("/")[0] for key in logged[name]} & {"valid", "test"} for name in logged}
    assert parts == {"complex": {"valid"}, "ranker": {"valid", "test"}, "gate": {"valid", "test"}}

    text = words(Path("run/report.html"))
    said = ["28 nodes · 46 training links", "6 test links of a new graph (24 nodes, 34 links)", "leaves out complex"]
    said += ["On the run's own graph, the best of all", "missing triples"]
    assert [phrase for phrase in said if phrase not in text] == []
    assert [phrase for phrase in ("has one expert", "non-link", "pairs", "no probabilities") if phrase in text] == []


def test_with_the_logger_predict_prints_its_table_and_nothing_else(wandb, triples, capfd):
    """W&B's own process shares the standard output."""
    given = ["--model=complex", "--model.rank=8", f"--data.source={triples[0]}"]
    assert main(["fit", *given, "--trainer.max_epochs=1"]) == 0
    capfd.readouterr()
    assert main(["predict", *given, f"--config={CONFIGS / 'logger.yaml'}"]) == 0
    wandb.teardown()
    table = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert list(table.columns) == ["source", "target", "score", "relation"]
    assert set(table.relation) == {"based_in"}
    assert len(read_back(".")) == 1


def test_refusals_come_before_any_training(refusal, wandb, split_folder, monkeypatch):
    for project, cause in {"a/b": "cannot contain", "x" * 200: "128 characters", " ": "empty"}.items():
        assert cause in refusal("run", split_folder, "--wandb", project)
    # Stand-ins for the two calls that an online client would make.
    monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=wandb.Settings(mode="online")))
    monkeypatch.setattr(wandb, "login", create_autospec(wandb.login, return_value=False))
    assert "found no API key" in refusal("run", split_folder, "--wandb", "links")
    wandb.login.assert_called_once_with(prompt=False, verify=True)
    wandb.login.side_effect = wandb.errors.AuthenticationError("the key is\nwrong")
    assert refusal("run", split_folder, "--wandb", "links").endswith("--wandb: the key is wrong")
    assert not Path("runs").exists()


def test_a_run_without_the_flag_imports_no_wandb(cli, tracked, split_folder, monkeypatch):
    """That no module imports it at the top is checked in the notebooks' kernel, which is a new process."""
    for name in ("wandb", "link_moe.analysis.tracking"):
        monkeypatch.setitem(sys.modules, name, None)
    assert "mixture" in cli("run", split_folder, "--out", shutil.copytree(tracked[0], "run"), *RUN).out
