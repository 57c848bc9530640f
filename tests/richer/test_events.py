import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.io.sources import load_split
from link_moe.tasks.dataset import ReadOptions
from tests.support import quick


def messages(seed=0, count=800):
    """Each of 30 people mostly writes to the three next ones. Two messages share each moment."""
    rng = np.random.default_rng(seed)
    source = rng.integers(30, size=count)
    step = np.where(rng.random(count) < 0.8, rng.integers(1, 4, count), rng.integers(1, 30, count))
    return pd.DataFrame({"source": source, "target": (source + step) % 30, "time": 1000 + np.arange(count) // 2})


EVENTS = messages().drop_duplicates()
EVERY_PAIR = pd.DataFrame([(u, v) for u in range(30) for v in range(30) if u != v], columns=["source", "target"])


def fit(events, **more):
    return link_moe.fit(events, time="time", repeats=True, directed=True, **quick("ranker"), **more)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    fit(EVENTS, out=(out := tmp_path_factory.mktemp("runs") / "events"))
    return link_moe.load(out)


def test_the_figures_are_ranks_among_all_targets_from_earlier_events(mixture):
    def by_rule(name, source, targets, earlier):
        sent = earlier[earlier.source == source].groupby("target").time.max()
        sent += sent.index / 100  # events of one moment stand in the order of their ids
        return (
            np.isin(targets, sent.index) * 1.0 if name == "edgebank" else sent.reindex(targets, fill_value=0).to_numpy()
        )

    tested = mixture._run.split.sets["test"].part(0)
    assert len(tested) == pytest.approx(0.15 * len(EVENTS), abs=2)
    merits = {"edgebank": [], "last_partners": [], "mixture": []}
    for source, target, moment in EVENTS[EVENTS.time >= float(tested.time.min())].to_numpy():
        others = np.setdiff1d(range(30), [source, *EVENTS.query("source == @source and time == @moment").target])
        asked = pd.DataFrame({"source": source, "target": [target, *others], "time": moment})
        for name, found in merits.items():
            earlier = EVENTS[EVENTS.time < moment]
            scores = (
                mixture.score(asked).score.to_numpy()
                if name == "mixture"
                else by_rule(name, source, asked.target, earlier)
            )
            found.append(1 / (1 + (scores[1:] > scores[0]).sum() + (scores[1:] == scores[0]).sum() / 2))
    for name, found in merits.items():
        assert mixture.metrics["test"][name]["mrr"] == pytest.approx(np.mean(found), abs=1e-3), name
    assert np.mean(merits["mixture"]) > 1.2 * np.mean(merits["edgebank"])


def test_permuting_later_events_changes_no_earlier_score(mixture):
    other, moment = EVENTS.copy(), EVENTS.time[720]
    other.loc[720:, ["source", "target"]] = messages(1)[720:][["source", "target"]]
    changed = fit(other)
    np.testing.assert_array_equal(*(each.score(EVERY_PAIR.assign(time=moment)).score for each in (mixture, changed)))
    assert not np.allclose(*(each.score(EVERY_PAIR.assign(time=moment + 1)).score for each in (mixture, changed)))
    assert changed.metrics["valid"] == mixture.metrics["valid"]


def test_old_partners_are_listed_and_new_events_count():
    mixture = fit(EVENTS)
    listed = mixture.recommend(for_nodes=0, per_node=3)
    assert set(listed.target) == {"1", "2", "3"}
    assert listed.earlier_events.tolist() == [
        len(EVENTS.query(f"source == 0 and target == {each}")) for each in listed.target
    ]
    grown = pd.concat([EVENTS, EVENTS[:1].assign(time=9000)])
    assert mixture.evaluate(grown).attrs["counts"].items() >= {"new": 1, "already_known": len(EVENTS)}.items()
    before = mixture.score([(0, 17)]).score[0]
    mixture.add(pd.DataFrame({"source": 0, "target": 17, "time": 2000 + np.arange(9)}))
    assert mixture.score([(0, 17)]).score[0] > before + 1
    assert mixture.explain(0, 17).score == pytest.approx(mixture.score([(0, 17)]).score[0])


def test_without_repeats_later_events_of_old_links_reach_no_figure():
    settings = {"time": "time", "directed": True, **quick("ranker")}
    first = link_moe.fit(EVENTS, **settings)
    assert first.metrics == link_moe.fit(pd.concat([EVENTS, EVENTS[:200].assign(time=5000)]), **settings).metrics
    once = EVENTS.drop_duplicates(["source", "target"])
    single = link_moe.fit(once, **settings).metrics
    assert single == link_moe.fit(pd.concat([once, once[:9].assign(time=5000)]), **settings).metrics
    assert single != first.metrics  # the earlier repeats do count


def test_repeats_need_times():
    with pytest.raises(LinkMoeError, match="time"):
        link_moe.fit(EVENTS.drop(columns="time"), repeats=True)


def test_a_link_weighs_what_its_events_had_added_by_then(monkeypatch, cli):
    monkeypatch.setattr("link_moe.tasks.weights._are_useful", lambda *_: True)
    events = EVENTS.assign(weight=np.arange(len(EVENTS)) % 7 + 1)
    events.to_csv("events.csv", index=False)
    cli("split", "events.csv", "--time", "time", "--out", "split")
    split = load_split(events, reading=ReadOptions(time="time"))
    assert load_split("split").graph.digest == split.graph.digest
    for graph in (split.graph, split.graph.until(1100), split.serving_graph):
        earlier = events[events.time <= graph.extras.event_times.max()]
        expected = earlier.weight.groupby([*np.sort(earlier[["source", "target"]], axis=1).T]).sum()
        ends = np.sort(split.nodes.ids[graph.links.array()].astype(int), axis=1)
        assert dict(zip(map(tuple, ends), graph.link_weights, strict=True)) == expected.to_dict()
