"""`--among`, `--exclude`, `--include-known` and `neighbours`."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from tests.serving.support import PEOPLE, named_links, unordered
from tests.support import quick, write_rows
from tests.typed.graphs import company

SHORTLIST = ["p03", "p20", "p33", "p47", "p59"]


def test_a_shortlist_gives_the_order_that_scoring_all_its_pairs_gives(people):
    listed = people.recommend(for_nodes="p00", among=SHORTLIST, per_node=50)
    possible = [("p00", other) for other in SHORTLIST if not PEOPLE.has_edge("p00", other)]
    expected = people.score(possible).sort_values("score", ascending=False)
    assert listed.target.tolist() == expected.target.tolist()
    np.testing.assert_allclose(listed.score, expected.score, atol=1e-5)


def test_without_a_node_the_shortlist_holds_every_target(people):
    listed = people.recommend(top=10_000, among=SHORTLIST)
    assert set(listed.target) == set(SHORTLIST)
    assert sorted(map(sorted, unordered(listed))) == sorted(
        sorted(pair) for pair in nx.non_edges(PEOPLE) if set(pair) & set(SHORTLIST)
    )


@pytest.mark.parametrize(
    "text",
    [
        "p03\np20\n",
        "id\r\np03\r\n\r\np20\r\n",
        "\ufeffp03\n p20 \nnobody\n",
        "p03,p20",
        "p03;a b\np20;c\n",
        'x\t"p03"\ny\tp20\n',
        '"p03"\n"p20"',
    ],
)
def test_a_shortlist_as_people_save_it(people_run, tmp_path, cli, text):
    (tmp_path / "ids.txt").write_text(text, encoding="utf-8", newline="")
    printed = cli("recommend", people_run, "--for", "p40", "--among", "ids.txt")
    assert sorted(pd.read_csv(io.StringIO(printed.out)).target) == ["p03", "p20"]
    assert ("nobody" in printed.err) == ("nobody" in text)


def test_a_shortlist_of_strangers_is_refused(people):
    with pytest.raises(LinkMoeError, match="none of its 2 ids"):
        people.recommend(among=["x", "y"])


def test_excluded_pairs_make_room_for_the_next_ones(people, people_run, tmp_path, cli):
    top = people.recommend(top=12)
    write_rows(tmp_path / "seen.csv", [*top[["target", "source"]][:5].to_numpy(), ("p00", "nobody")])
    found = pd.read_csv(io.StringIO(cli("recommend", people_run, "--top", 7, "--exclude", "seen.csv").out))
    assert unordered(found) == unordered(top[5:])


def test_known_links_are_marked_and_a_wrong_one_ranks_low():
    graph = nx.relabel_nodes(nx.caveman_graph(6, 8), "n{:02}".format)
    graph.add_edge("n00", "n47")
    listed = link_moe.fit(named_links(graph), **quick("ra")).recommend(top=10_000, include_known=True)
    assert listed.known.tolist() == [graph.has_edge(*pair) for pair in unordered(listed)]
    assert len(listed) == 48 * 47 // 2
    assert unordered(listed[listed.known])[-1] == {"n00", "n47"}


def test_a_known_link_does_not_see_itself(people):
    """A link that `ranker` could see would be at distance 1, which it has never met."""
    listed = people.recommend(top=10_000, include_known=True)
    is_inside = np.array([len({int(node[1:]) // 12 for node in pair}) == 1 for pair in unordered(listed)])
    known, new = (listed.score[rows & ~is_inside].median() for rows in (listed.known, ~listed.known))
    assert abs(known - new) < (listed.score[is_inside].median() - new) / 2


def test_a_node_given_by_its_links_gets_the_list_that_it_would_get_once_added(people):
    before, friends = people.recommend(top=5), ["p00", "p01", "p02", "p03"]
    guest = people.recommend(neighbours=friends, per_node=5)
    pd.testing.assert_frame_equal(people.recommend(top=5), before)
    assert set(guest.source) == {"(new)"}
    assert all("p03" < target < "p12" for target in guest.target)
    added = people.add([("(new)", friend) for friend in friends]).recommend(for_nodes="(new)", per_node=5)
    pd.testing.assert_frame_equal(guest, added)


def test_a_new_user_gets_items():
    rows = [(user, item) for user in range(30) for item in range(24) if user % 3 == item % 3 and (user + item) % 5]
    mixture = link_moe.fit(pd.DataFrame(rows, columns=["user", "item"]), **quick("ease"))
    assert {int(item) for item in mixture.recommend(neighbours=[0, 3, 6], per_node=5).target} == {9, 12, 15, 18, 21}
    shortlist = pd.DataFrame({"item": [4, 1, 2]})
    for name, save in {
        "ids.csv": shortlist.to_csv,
        "ids.xlsx": shortlist.to_excel,
        "ids.pq": shortlist.to_parquet,
    }.items():
        save(name)  # with the rows' numbers, which are ids too
        assert set(mixture.recommend(for_nodes=1, among=name).target) == {"2", "4"}
    assert len(mixture.recommend(neighbours=np.int64(3))) == 10
    with pytest.raises(LinkMoeError, match="'99' is not a target"):
        mixture.recommend(neighbours=[99])


def test_typed_links_can_be_narrowed_explained_judged_and_added():
    facts = pd.DataFrame(company("", people=24), columns=["source", "relation", "target"])
    lacking = facts[facts.relation == "based_in"][:3]
    mixture = link_moe.fit(facts.drop(lacking.index), relation="relation", **quick("ranker"))
    person, _, city = lacking.iloc[0]
    listed = mixture.recommend(for_nodes=person, relation="based_in", among=[f"city{each}" for each in range(4)])
    assert (listed.target[0], len(listed)) == (city, 4)
    assert mixture.score(lacking[:0]).empty
    why = mixture.explain(person, city, relation="based_in")
    assert why.score == pytest.approx(listed.score[0], abs=1e-5)
    assert why.links[0]["relation"] in ("works_in", "/has/member", "sits in")
    assert mixture.evaluate(lacking, top=10).loc["mixture", "recall@10"] == 1
    assert mixture.add(lacking).explain(person, city, relation="based_in").is_known
    with pytest.raises(LinkMoeError, match="without types"):
        mixture.recommend(neighbours=[city])
