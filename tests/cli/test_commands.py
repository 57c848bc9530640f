import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import link_moe
from link_moe.heuristics.scores import HEURISTICS
from tests.support import RING, ROOT, command, write_rows

BRIEF = ("--options", "{gate: {max_epochs: 1}}")


@pytest.fixture(autouse=True)
def blank_report(monkeypatch):
    """Drawing it takes a second, and it has its own tests."""
    monkeypatch.setattr("link_moe.analysis.report.render", lambda run: "")


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["recommend", "--help"]])
def test_help_answers_without_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "link_moe", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, done.stdout[:15]) == (0, "usage: link-moe")
    assert "jsonargparse" in imported
    assert not imported & {"torch", "lightning", "numba", "pandas"}


def test_run_prints_the_mixture_beside_every_expert_and_heuristic(split_folder, cli):
    printed = cli("run", split_folder, "--experts", "cn, AA,katz", *BRIEF)
    metrics = json.loads(Path("runs/groups/metrics.json").read_text())
    comparison, lists = printed.out.split("Recommended lists")
    rows = {cells[0]: cells[1:] for cells in map(str.split, comparison.splitlines()) if cells}
    for model in ("mixture", *HEURISTICS):
        expected = metrics["valid"][model]["expected_mrr"], metrics["test"][model]["expected_mrr"]
        assert rows[model][:2] == [f"{100 * value:.2f}" for value in expected]
        longest = metrics["test"][model][f"precision@{len((split_folder / 'test_pos.txt').read_text().splitlines())}"]
        assert [model, f"{100 * longest:.2f}"] in [line.split()[:2] for line in lists.splitlines()]
    assert "Optimistic" in printed.out
    assert "done in" in printed.err
    assert "\x1b" not in printed.out + printed.err


def test_run_without_test_files_shows_validation_alone(split_folder, tmp_path, cli):
    (tmp_path / "data").mkdir()
    for path in split_folder.iterdir():
        if not path.name.startswith("test"):
            (tmp_path / "data" / path.name).symlink_to(path)
    assert "test" not in cli("run", "data", "--experts", "cn", *BRIEF).out


def test_the_example_configuration_works_and_a_later_flag_overrides_it(ring_file, cli):
    cli("run", ring_file, "--config", ROOT / "configs" / "run.yaml", "--experts", "aa", "--out", "run")
    manifest = json.loads(Path("run/manifest.json").read_text())
    assert (manifest["seed"], manifest["config"]["experts"]) == (1, ["aa"])
    assert manifest["config"]["options"]["gate"]["caution"] == 10


@pytest.mark.parametrize("kind", [[], ["--directed"], ["--bipartite"], ["--time", "When"], ["--time", 1]])
def test_split_writes_the_split_that_run_uses(tmp_path, cli, kind):
    rows = [(when, f"é{v}", f"é{u}") for when, (u, v) in enumerate(RING[::2] + RING[1::2])]
    Path("odd.csv").write_text(write_rows(tmp_path / "odd.csv", rows, "when;b;a", ";").read_text(), "cp1252")
    flags = ["--source", "a", "--target", 2, "--encoding", "cp1252", "--seed", 3, *kind]
    assert "training" in cli("split", "odd.csv", "--out", "folder", *flags).err
    cli("run", "odd.csv", "--out", "from-file", "--experts", "katz", *BRIEF, *flags)
    cli("run", "folder", "--out", "from-folder", "--experts", "katz", *BRIEF, "--seed", 3)
    assert link_moe.load("from-file").metrics == link_moe.load("from-folder").metrics
    assert tuple(Path("folder/test_pos.txt").read_text("utf-8").split()[:2]) in {
        pair
        for _, v, u in rows
        for pair in [(u, v), (v, u)][: 1 if kind[:1] in (["--directed"], ["--bipartite"]) else 2]
    }


def test_score_writes_ids_as_read_and_scores_in_full(tmp_path, cli):
    odd = {"n00": "007", "n01": "7", "n02": "NA", "n03": "1,2-diol", "n04": 'a "b"', "n05": "[red]β", "n06": "=1+1"}
    rows = [[odd.get(name, name) for name in row] for row in RING]
    with Path("odd.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("source", "target"), *rows])
    cli("run", "odd.csv", "--out", "2024", "--experts", "ra,ppr", *BRIEF)
    printed = cli("score", "2024", "--pairs", "odd.csv").out
    header, *found = csv.reader(io.StringIO(printed))
    guarded = [[name.replace("=", "'=") for name in row] for row in rows]
    assert (header, [row[:2] for row in found]) == (["source", "target", "score"], guarded)
    assert [float(row[2]) for row in found] == link_moe.load("2024").score(rows).score.tolist()
    assert cli("score", "2024", "--pairs", "odd.csv", "--out", "scores.csv").out == ""
    assert Path("scores.csv").read_text(encoding="utf-8") == printed
    assert cli("score", "2024", "--pairs", "odd.csv", "--expert", "cn").out != printed
    assert cli("score", "2024", "--pairs", write_rows(tmp_path / "none.csv", [])).out == "source,target,score\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "missing.csv"], "missing.csv: no such file"),
        (["run", "."], "train_pos.txt: no such file"),
        (["run", "ring.csv", "--features", "x.npy"], "x.npy: no such file"),
        (["run", "ring.csv", "--config", "run.yaml"], "run.yaml"),
        (["run", "ring.csv", "--experts", "cn,rankr"], "unknown expert 'rankr' (did you mean 'ranker'?)"),
        (["run", "ring.csv", "--experts", ","], "no expert was named"),
        (["run", "ring.csv", "--experts", "mlp"], "'mlp' needs node features"),
        (["run", "ring.csv", "--preset", "quick"], "unknown preset 'quick'"),
        (["run", "ring.csv", "--seed", "one"], "seed"),
        (["run", "ring.csv", "--options", "{ncn: {hiden_dim: 3}}"], "did you mean 'hidden_dim'"),
        (["run", "ring.csv", "--options", "{ncn: {hidden_dim: wide}}"], "hidden_dim"),
        (["run", "ring.csv", "--options", "{ncn: {hidden_dim: 0}}"], "hidden_dim"),
        (["run", "ring.csv", "--options", "{ncn: {num_layers: 0}}"], "num_layers"),
        (["run", "ring.csv", "--options", "{gcn: {input_dropout: 2}}"], "dropout"),
        (["run", "ring.csv", "--options", "{gate: {max_epochs: 0}}"], "max_epochs"),
        (["run", "ring.csv", "--source", "origin"], "origin"),
        (["run", "ring.csv", "--time", "3"], "3"),
        (["run", "ring.csv", "--directed", "--bipartite"], "leave out --directed"),
        (["run", "ring.csv", "--negatives", "hard"], "unknown kind of negatives"),
        (["run", "ring.csv", "--options", "{gate: {inputs: features}}"], "needs node features"),
        (["run", "ring.csv", "--header", "maybe"], "--header takes true or false, not 'maybe'"),
        (["run", "--directed", "ring.csv", "--header", "maybe"], "--header takes true or false, not 'maybe'"),
        (["run", "--bipartite", "2", "ring.csv"], "--bipartite takes true or false, not '2'"),
        (["run", "ring.csv", "--directed=maybe"], "--directed takes true or false"),
        (["split", "ring.csv"], "out"),
        (["recommend", "nowhere"], "nowhere: no such run folder"),
        (["run"], "data"),
        (["rnu"], "did you mean 'run'"),
        (["score", "nowhere", "--pairs", "ring.csv"], "nowhere: no such run folder"),
        (["score", ".", "--pairs", "ring.csv"], "manifest.json: no such file"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(ring_file, tmp_path, refusal, arguments, cause):
    assert cause in refusal(*arguments)
    assert list(tmp_path.iterdir()) == [ring_file]


def test_a_refused_score_leaves_the_output_file_as_it_was(run_copy, tmp_path, refusal):
    out = write_rows(tmp_path / "scores.csv", [(1, 2)])
    before, arguments = out.read_text(), ("score", run_copy, "--out", out, "--pairs")
    assert "pairs.csv: no such file" in refusal(*arguments, "pairs.csv")
    write_rows(tmp_path / "pairs.csv", [(0, 5), ("new1", 3)])
    assert "pairs.csv, line 3: node 'new1'" in refusal(*arguments, "pairs.csv")
    assert "would replace" in refusal(*arguments, out)
    (run_copy / "data" / "serving-graph.npz").write_bytes(b"")
    assert "serving-graph.npz: cannot be read" in refusal(*arguments, "pairs.csv")
    assert out.read_text() == before


@pytest.mark.slow
def test_a_refusal_is_all_that_the_process_prints(tmp_path):
    for name in ("train_pos", "valid_pos", "valid_neg"):
        write_rows(tmp_path / f"{name}.txt", [(1, 2)], header="")
    done = command("run", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    first, line = done.stderr.splitlines()
    assert first == "starting link-moe run"
    assert "valid_pos.txt, line 1: '1' - '2' is also in train_pos.txt, line 1" in line


def test_scores_go_through_a_symbolic_link_and_never_onto_a_folder(finished_run, tmp_path, cli, refusal):
    arguments = ("score", finished_run, "--pairs", write_rows(tmp_path / "pairs.csv", [(0, 1)]), "--out")
    (tmp_path / "link.csv").symlink_to("real.csv")
    cli(*arguments, "link.csv")
    assert (tmp_path / "real.csv").read_text().startswith("source,target,score")
    assert "cannot be written" in refusal(*arguments, ".")


@pytest.mark.parametrize(
    ("options", "cause"), [("{ranker: {lr: 1.0e+30}}", "not finite"), ("{ranker: {clip_norm: .inf}}", "of ranker")]
)
def test_wild_options_get_one_line(ring_file, refusal, options, cause):
    assert cause in refusal("run", ring_file, "--experts", "ranker", "--options", options)
