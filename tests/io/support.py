"""What was read, by the ids that the input gave."""

import pandas as pd

from link_moe.io.dataset import read_dataset
from link_moe.io.readers import read_links
from link_moe.tasks.dataset import ReadOptions

SHOP = [(str(buyer), str(good)) for buyer in range(1, 13) for good in range(buyer, buyer + 4)]
NAMED_SHOP = [(f"b{buyer}", f"g{good}") for buyer, good in SHOP]


def rows_of(source, /, **options):
    return read_links(source, ReadOptions(**options))[2]


def dataset_of(source, /, **options):
    return read_dataset(source, ReadOptions(**options))


def named_links(data):
    """A tuple for each row of a `Dataset`: its ends, and its relation, time and label where it has them."""
    table = pd.DataFrame({end: data.nodes.ids[data.links[end]] for end in ("source", "target")}, dtype=object)
    table = table.assign(**data.links.drop(columns=["source", "target", "weight"], errors="ignore"))
    if "relation" in table:
        table["relation"] = data.nodes.relations[table["relation"]]
    return list(table.itertuples(index=False, name=None))
