import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import link_moe
from link_moe.experts.registry import expert_class
from link_moe.queries.syntax import parse
from tests.queries.support import ENTITIES, brute_force, random_triples
from tests.support import write_rows

TRIPLES = sorted(random_triples(0, count=200)[1])
TEXT = "e1 -> r0 <- r1 and not e2 -> r2"
OPTIONS = {
    "complex": {"rank": 4, "passes": 1, "max_epochs": 1},
    "nbfnet": {"hidden_dim": 4, "num_layers": 2, "max_epochs": 1},
    "gate": {"max_epochs": 1},
}


def triple_folder(folder, triples):
    folder.mkdir()
    parts = {
        "valid": triples[::7],
        "test": triples[1::7],
        "train": sorted({*triples} - {*triples[::7], *triples[1::7]}),
    }
    for name, rows in parts.items():
        write_rows(folder / f"{name}.txt", rows, header="", separator="\t")
    return folder


def table(printed):
    return pd.read_csv(io.StringIO(printed.out), dtype={"answer": str})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    data = write_rows(folder / "triples.csv", TRIPLES, header="source,relation,target")
    link_moe.fit(data, relation="relation", out=folder / "run", experts=["complex", "nbfnet"], options=OPTIONS)
    return folder / "run"


@pytest.mark.parametrize("engine", ["beam", "fuzzy"])
def test_the_command_and_the_function_agree_and_prove_from_every_known_triple(cli, run, engine):
    found = table(cli("query", run, TEXT, "--engine", engine))
    assert list(found) == ["answer", "score", "proved", "chain"]
    assert set(found.answer[found.proved]) == brute_force(parse(TEXT), set(TRIPLES)) != set()
    assert found.chain[~found.proved].str.contains("predicted").all()
    asked = link_moe.query(run, TEXT, engine=engine, top=3)
    pd.testing.assert_frame_equal(asked, found.head(3), check_dtype=False)


@pytest.mark.parametrize("expert", [None, "complex"])
def test_a_predicted_link_has_the_score_of_its_triple(run, expert):
    found = link_moe.query(run, "e3 <- r1", expert=expert).query("not proved")
    triples = pd.DataFrame({"source": found.answer, "target": "e3", "relation": "r1"})
    logits = link_moe.load(run).score(triples, expert=expert).score
    np.testing.assert_allclose(found.score, 0.9999 * expit(logits + np.log(0.1 / 24)), rtol=1e-4)


@pytest.mark.parametrize("engine", ["beam", "fuzzy"])
def test_a_new_graph_is_asked_and_evaluated_in_its_own_names(cli, run, tmp_path, engine):
    names = {entity: f"00{index} x" for index, entity in enumerate(ENTITIES)}
    triples = [(names[h], r, names[t]) for h, r, t in sorted(random_triples(1)[1])]
    file = write_rows(tmp_path / "new.csv", triples, header="source,relation,target")
    text = '"001 x" -> r0 -> r1'
    found = table(cli("query", run, text, "--graph", file, "--engine", engine))
    assert set(found.answer) == set(names.values())
    assert set(found.answer[found.proved]) == brute_force(parse(text), set(triples), list(names.values()))
    if engine == "fuzzy":
        folder = triple_folder(tmp_path / "new", triples)
        figures = table(cli("query", run, "--evaluate", "--graph", folder, "--engine", engine, "--per-shape", 1))
        assert set(figures.method) == {"fuzzy", "traversal", "popularity"}


def test_evaluation_keeps_the_held_out_links_from_the_models(cli, run, monkeypatch):
    """A run on one table serves on all its triples."""
    expert, sizes = expert_class("nbfnet"), set()
    encode = expert.encode
    monkeypatch.setattr(expert, "encode", lambda self, graph: sizes.add(graph.num_links) or encode(self, graph))
    figures = table(cli("query", run, "--evaluate", "valid", "--expert", "nbfnet", "--per-shape", 1))
    assert list(figures) == ["shape", "method", "queries", "mrr", "hits@1", "hits@3", "hits@10"]
    assert sizes == {len(TRIPLES) - len(TRIPLES) // 20 - len(TRIPLES) // 10}


def test_trained_weights_are_repeatable_used_from_then_on_and_checked(cli, refusal, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    before = cli("query", copy, TEXT, "--engine", "fuzzy").out
    trained = cli("query", copy, TEXT, "--train", 2).out
    assert cli("query", copy, "--train", 2).out == ""
    assert cli("query", copy, TEXT, "--engine", "fuzzy").out == trained != before
    [file] = (copy / "queries").iterdir()
    file.write_bytes(file.read_bytes()[:-200])
    assert file.name in refusal("query", copy, TEXT, "--engine", "fuzzy")
    file.rename(file.with_name("weights-of-another.pt"))
    assert cli("query", copy, TEXT, "--engine", "fuzzy").out == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "give a QUERY"),
        (("e1 -> r7",), "character 7: unknown relation 'r7'"),
        (("007",), "unknown entity '007'"),
        (("null",), "unknown entity 'null'"),
        (("e1", "--engine", "fuzy"), "did you mean 'fuzzy'"),
        (("e1", "--expert", "complx"), "did you mean 'complex'"),
        (("e1", "--engine", "fuzzy", "--expert", "complex"), "--expert is for the beam"),
        (("e1", "--beam", 0), "--beam takes a whole number of at least 1"),
        (("e1", "--top", -1), "--top takes"),
        (("e1", "--evaluate"), "leave out the QUERY"),
        (("--evaluate", "train"), "choose from test, valid"),
        (("--evaluate", "--per-shape", 10_001), "from 1 to 10,000"),
        (("--train", 5, "--engine", "beam"), "--train is for the fuzzy engine"),
        (("e1", "--graph", "new", "--out", "new/train.txt"), "would replace a file that is read"),
    ],
)
def test_bad_arguments_are_refused(refusal, run, arguments, cause):
    assert cause in refusal("query", run, *arguments)


def test_a_syntax_error_is_refused_before_torch_is_imported():
    code = (
        "import sys; from link_moe.cli.main import main; print(main(['query', 'run', 'a ->']), 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "2 False\n"
    assert "character 5: expected a relation" in done.stderr
