import networkx as nx
import pandas as pd


def molecules(numbers):
    """Trees, in which the atoms three bonds apart touch: the tables of bonds, atoms and contacts."""
    trees = {number: nx.random_labeled_tree(8 + number % 5, seed=number) for number in numbers}
    bonds = [(number, *ends, 1 + sum(ends) % 2) for number, tree in trees.items() for ends in tree.edges]
    atoms = [(number, node, "CNO"[node % 3]) for number, tree in trees.items() for node in tree]
    contacts = [
        (number, u, v)
        for number, tree in trees.items()
        for u, v in nx.non_edges(tree)
        if nx.shortest_path_length(tree, u, v) == 3
    ]
    return (
        pd.DataFrame(bonds, columns=["molecule", "source", "target", "order"]),
        pd.DataFrame(atoms, columns=["molecule", "node", "element"]),
        pd.DataFrame(contacts, columns=["molecule", "source", "target"]),
    )
