"""The synthetic demo graphs, whose links come from mechanisms that suit different experts."""

import numpy as np
from scipy import sparse

from link_moe.graph import Graph

_NODES, _TOPICS, _WORDS_PER_TOPIC = 1000, 40, 12
DEMO_RELATIONS = ("member_of", "part_of", "works_for", "based_in", "lives_in", "located_in", "citizen_of", "knows")


def demo_graph() -> Graph:
    """The same graph for every seed of a run, which chooses only its split."""
    rng = np.random.default_rng(0)
    topic = np.arange(_NODES) % _TOPICS

    # Features: each node has some words of its topic, and some of any.
    own_words = topic[:, None] * _WORDS_PER_TOPIC + rng.integers(_WORDS_PER_TOPIC, size=(_NODES, 5))
    words = np.hstack([own_words, rng.integers(_TOPICS * _WORDS_PER_TOPIC, size=(_NODES, 5))])
    counts = sparse.coo_array((np.ones(words.size), (np.repeat(np.arange(_NODES), 10), words.ravel())))

    # Homophily, which features predict: two nodes of one topic.
    first = rng.integers(_NODES, size=1200)
    alike = np.stack([first, (first + _TOPICS * rng.integers(1, _NODES // _TOPICS, size=1200)) % _NODES])

    # Teams, which shared neighbours predict: most pairs within small groups that ignore topics.
    teams = rng.integers(_NODES, size=(130, 6))
    together = np.stack([teams[:, places].ravel() for places in np.triu_indices(6, 1)])
    together = together[:, rng.random(together.shape[1]) < 0.75]

    # Popularity, which degrees predict: anyone, to one of a few celebrities.
    fame = 1 / np.arange(1, 31)
    celebrities = rng.choice(rng.choice(_NODES, 30, replace=False), size=800, p=fame / fame.sum())
    followers = np.stack([rng.integers(_NODES, size=800), celebrities])

    return Graph(np.hstack([alike, together, followers]), _NODES, x=counts)


def typed_demo_graph() -> Graph:
    """People, teams, firms, towns and countries, numbered in that order, with the relations `DEMO_RELATIONS`."""
    rng = np.random.default_rng(0)
    people, teams, firms, towns, countries = np.split(np.arange(300), [220, 264, 282, 295])
    team, firm, town, country = np.zeros((4, 300), np.int64)
    team[people], firm[teams] = np.resize(teams, len(people)), np.resize(firms, len(teams))
    town[firms], country[towns] = np.resize(towns, len(firms)), np.resize(countries, len(towns))

    # Rules: a person works for the team's firm, mostly lives in its town, and is a citizen of that town's country.
    firm[people] = firm[team[people]]
    town[people] = np.where(rng.random(len(people)) < 0.8, town[firm[people]], rng.choice(towns, len(people)))
    country[people] = country[town[people]]

    # Most members of a team know each other, and knowing is mutual.
    mates = np.triu((team[people, None] == team[people]) & (rng.random((len(people),) * 2) < 0.6), 1)
    facts = [(people, team), (teams, firm), (people, firm), (firms, town), (people, town), (towns, country)]
    links = [np.stack([heads, answer[heads]]) for heads, answer in [*facts, (people, country)]]
    links.append(np.stack((mates | mates.T).nonzero()))
    relation = np.repeat(np.arange(len(links)), [each.shape[1] for each in links])
    return Graph(np.hstack(links), directed=True, edge_type=relation)
