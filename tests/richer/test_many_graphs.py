import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import link_moe
from link_moe import LinkMoeError
from link_moe.heuristics.small_graphs import SmallGraphs
from link_moe.io.dataset import SideFiles
from link_moe.io.sources import load_split
from link_moe.run.folder import Run
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.graphs import GraphsTask
from tests.richer.molecules import molecules

OPTIONS = {"gps": {"hidden_dim": 24, "num_layers": 2, "max_epochs": 2}, "gate": {"max_epochs": 1}}
OPTIONS["ranker"] = {"steps": 100, "lr": 0.01}


BONDS, ATOMS, CONTACTS = molecules(range(40))


def fit(contacts=CONTACTS, **more):
    return link_moe.fit(BONDS, features=ATOMS, targets=contacts, graph_id="molecule", options=OPTIONS, **more)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    fit(out=(out := tmp_path_factory.mktemp("runs") / "molecules"))
    return out


@pytest.fixture
def held_out(monkeypatch):
    """The numbers of the molecules that validate, and of those that test."""
    found, given = [], GraphsTask.given

    def recording(task, name, nodes, whole, *rest):
        numbers = nodes.within_graphs[1].astype(int)
        found.extend(set(numbers[np.isin(whole.extras.part, part)]) for part in rest[:2])
        return given(task, name, nodes, whole, *rest)

    monkeypatch.setattr(GraphsTask, "given", recording)
    load_split(BONDS, ATOMS, reading=ReadOptions(graph_id="molecule"), side_files=SideFiles(targets=CONTACTS))
    return found[:2]


def test_whole_graphs_are_held_out_and_pairs_stay_within_one(run, held_out):
    split = Run.open(run).split
    parts = [set(range(40)).difference(*held_out), *held_out]
    assert [*map(len, parts)] == [34, 2, 4]
    for part, graph in zip(parts, (split.graph, split.sets["valid"].graph, split.sets["test"].graph), strict=True):
        assert graph.num_links == BONDS.molecule.isin(part).sum()
    for each in split.sets.values():
        np.testing.assert_array_equal(*each.graph.extras.part[np.stack(each.pairs.ends())])
    assert split.serving_graph.num_links == len(BONDS)  # no contact is structure


def test_unseen_graphs_are_scored_each_by_itself(run):
    mixture, (bonds, atoms, contacts) = link_moe.load(run), molecules(range(100, 104))
    listed = mixture.recommend(top=len(contacts), graph=bonds, features=atoms)
    ends = np.sort(listed[["source", "target"]].astype(int), axis=1)
    wanted = {(each[0], *sorted(each[1:])) for each in contacts.to_numpy()}
    assert len(wanted.intersection(zip(listed.molecule.astype(int), *ends.T, strict=True))) > 0.9 * len(wanted)
    assert listed.probability.mean() > 0.7
    together = mixture.score(contacts, graph=bonds, features=atoms, details=True)[contacts.molecule == 102]
    bonds, atoms, contacts = molecules([102])
    alone = mixture.score(contacts, graph=bonds, features=atoms, details=True)
    np.testing.assert_allclose(alone[["score", "gps_logit"]], together[["score", "gps_logit"]], atol=1e-4)
    other = mixture.score(contacts, graph=bonds.assign(order=3 - bonds.order), features=atoms, expert="gps")
    assert not np.allclose(other.score, alone.gps_logit, atol=1e-4)


def test_permuting_held_out_targets_changes_no_score(run, held_out):
    is_tested = CONTACTS.molecule.isin(held_out[1])
    moved = CONTACTS.copy()
    moved.loc[is_tested, "target"] = CONTACTS[is_tested].groupby("molecule").target.transform(np.roll, 1)
    first, second = link_moe.load(run), fit(moved)
    np.testing.assert_array_equal(first.score(CONTACTS).score, second.score(CONTACTS).score)
    assert first.metrics["test"] != second.metrics["test"]


def test_what_does_not_apply_says_why(run):
    mixture = link_moe.load(run)
    assert mixture.explain("0 in graph 3", "5 in graph 3").paths
    with pytest.raises(LinkMoeError, match="different graphs"):
        mixture.explain("0 in graph 3", "5 in graph 4")
    with pytest.raises(LinkMoeError, match="`graph`"):
        mixture.add(BONDS)
    with pytest.raises(LinkMoeError, match="no graph 'm0'"):
        fit(CONTACTS.assign(molecule="m" + CONTACTS.molecule.astype(str)))
    with pytest.raises(LinkMoeError, match="at least 10"):
        link_moe.fit(BONDS[BONDS.molecule < 5], graph_id="molecule")


def test_distances_and_encodings_are_the_dense_ones():
    graph = load_split(BONDS, reading=ReadOptions(graph_id="molecule")).serving_graph
    found, whole = SmallGraphs.of(graph, 4, 3), nx.from_scipy_sparse_array(graph.adjacency())
    for nodes in map(sorted, list(nx.connected_components(whole))[:5]):
        own = whole.subgraph(nodes)
        ends = np.repeat(nodes, len(nodes)), np.tile(nodes, len(nodes))
        np.testing.assert_array_equal(found.between(*ends), nx.floyd_warshall_numpy(own, nodes).ravel())
        step = (links := nx.to_numpy_array(own, nodes)) / links.sum(axis=1, keepdims=True)
        returns = [np.linalg.matrix_power(step, power).diagonal() for power in range(1, 5)]
        np.testing.assert_allclose(found.returns[nodes], np.transpose(returns), atol=1e-5)
        vectors, values = found.eigen[nodes, :, 0], found.eigen[nodes[0], :, 1]
        np.testing.assert_allclose(nx.normalized_laplacian_matrix(own, nodes) @ vectors, vectors * values, atol=1e-4)


def test_pcqm_contact_loads_by_name_with_the_benchmarks_mrr(tmp_path, monkeypatch):
    """The folder has the layout that PyG's `LRGBDataset.process_pcqm_contact` reads."""
    (raw := tmp_path / "pcqm-contact/raw").mkdir(parents=True)
    stored = {}
    for name, numbers in {"train": range(12), "val": range(12, 15), "test": range(15, 19)}.items():
        stored[name] = []
        for bonds, atoms, contacts in (molecules([number]) for number in numbers):
            links, asked = (torch.tensor(each[["source", "target"]].to_numpy()).T for each in (bonds, contacts))
            links, asked = (torch.cat([each, each.flip(0)], dim=1) for each in (links, asked))
            labelled = torch.cat([asked, links[:, :2]], dim=1)
            x, order = (
                torch.tensor(atoms.node.to_numpy())[:, None].repeat(1, 9) % 3,
                torch.tensor(bonds.order.to_numpy()),
            )
            label = (torch.arange(labelled.shape[1]) < asked.shape[1]).long()
            stored[name].append((x, order.repeat(2)[:, None].repeat(1, 3), links, labelled, label))
        torch.save(stored[name], raw / f"{name}.pt")
    monkeypatch.setenv("LINK_MOE_DATA", str(tmp_path))
    mixture = link_moe.fit("pcqm-contact", experts="gps", options={"gps": OPTIONS["gps"]})
    merits = {"lrgb_raw_mrr": [], "lrgb_filtered_mrr": []}
    for number, (x, _, _, labelled, label) in enumerate(stored["test"], 15):
        pairs = pd.DataFrame(
            [(number, u, v) for u in range(len(x)) for v in range(len(x))], columns=["graph", "source", "target"]
        )
        scores = mixture.score(pairs).score.to_numpy().reshape(len(x), -1)
        source, target = labelled[:, label == 1].numpy()
        filtered = scores.copy()
        filtered[source, target] = -np.inf
        raw_rivals = np.where(np.arange(len(x)) == target[:, None], -np.inf, scores[source])
        for found, rivals in zip(merits.values(), (raw_rivals, filtered[source]), strict=True):
            own = scores[source, target][:, None]
            found.append(np.mean(1 / (1 + (rivals > own).sum(axis=1) + (rivals == own).sum(axis=1) / 2)))
    for name, found in merits.items():
        assert mixture.metrics["test"]["mixture"][name] == pytest.approx(np.mean(found), abs=5e-3)


def test_files_without_a_header_and_targets_with_labels(tmp_path):
    BONDS.drop(columns="order").to_csv("bonds.csv", index=False, header=False)
    CONTACTS.to_csv("contacts.csv", index=False, header=False)
    mixture = link_moe.fit("bonds.csv", graph_id=1, targets="contacts.csv", experts="sp")
    assert mixture.score("contacts.csv").score.nunique() == 1  # all are three bonds apart
    labelled = SideFiles(targets=CONTACTS.assign(label=CONTACTS.index % 2))
    split = load_split(BONDS, reading=ReadOptions(graph_id="molecule"), side_files=labelled)
    assert len(split.serving_graph.extras.targets) == len(CONTACTS) // 2


@pytest.mark.parametrize("directed", [False, True])
def test_without_targets_a_graphs_scores_ignore_the_others_too(directed):
    options = {"ranker": {"steps": 5, "most_folds": 1, "non_links": 500}, "gate": OPTIONS["gate"]}
    mixture = link_moe.fit(
        BONDS, features=ATOMS, graph_id="molecule", directed=directed, experts="ranker", options=options
    )
    bonds, atoms, pairs = molecules([7])
    np.testing.assert_allclose(
        mixture.score(pairs, graph=bonds, features=atoms).score, mixture.score(pairs).score, atol=1e-3
    )
