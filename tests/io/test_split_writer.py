import numpy as np
import pandas as pd
import pytest

from link_moe import LinkMoeError
from link_moe.io import split_writer
from link_moe.io.sources import load_split
from link_moe.io.split_writer import write_split_folder
from link_moe.tasks.dataset import PLAIN, ReadOptions
from link_moe.tasks.ranking import Role
from tests.io.split_support import DRUGS, frame, named, named_part, timed_rows
from tests.support import RING, write_rows, yardstick

ODD = ["source", "target", "a\tb", '"q"', 'x"y', "#tag", "% c", " pad ", "two words", "a\nb", "a\rb", "\ufeffz", "007"]
ODD_RING = [tuple(ODD[int(name[1:])] if int(name[1:]) < len(ODD) else name for name in row) for row in RING]
NUMBERED_RING = [(int(u[1:]), int(v[1:])) for u, v in RING]


def table_for(rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    return pd.DataFrame({"id": names, "x": np.arange(len(names)) / 3})


def written(tmp_path, rows, features=None, **options):
    split = load_split(frame(rows), features, **options)
    write_split_folder(split, tmp_path / "out")
    return split, tmp_path / "out"


def assert_same(split, again):
    assert again.nodes.ids.tolist() == split.nodes.ids.tolist()
    assert (again.graph.digest, again.training_digest) == (split.graph.digest, split.training_digest)
    assert (again.sets["test"].digest, again.negatives) == (split.sets["test"].digest, split.negatives)


@pytest.mark.parametrize("negatives", ["random", "heart"])
@pytest.mark.parametrize(
    ("rows", "features", "reading"),
    [
        (ODD_RING, None, PLAIN),
        (RING + [row[::-1] for row in RING[:20]], table_for([*RING, ("lone", "n00")]), ReadOptions(directed=True)),
        (NUMBERED_RING, np.arange(64.0).reshape(32, 2), PLAIN),
        (DRUGS, table_for(DRUGS), ReadOptions(bipartite=True)),
        ([(u[1:], v[1:]) for u, v in DRUGS], None, ReadOptions(bipartite=True)),
        (timed_rows(), None, ReadOptions(time="time")),
        (timed_rows(), None, ReadOptions(time="time", bipartite=True)),
    ],
)
def test_a_written_split_reads_back_the_same_without_flags(tmp_path, rows, features, reading, negatives):
    split, folder = written(tmp_path, rows, features, reading=reading, negatives=negatives)
    assert_same(split, load_split(folder, negatives=negatives))
    assert load_split(folder).graph.digest == split.graph.digest


def test_plain_ids_stay_plain_for_other_tools(tmp_path):
    split, folder = written(tmp_path, [(u + 100, v + 100) for u, v in NUMBERED_RING])
    for role, pairs in zip(Role, yardstick().held_out(folder).values(), strict=True):
        assert set(map(tuple, pairs.astype(str).tolist())) == named_part(split, "test", role)
    assert np.loadtxt(folder / "nodes.txt", dtype=int).tolist() == list(range(100, 130))
    counts = [len(np.loadtxt(folder / f"{part}_pos.txt")) for part in ("train", "valid", "test")]
    assert counts == [51, 3, 6]


def test_long_ids_are_not_padded_into_an_array(tmp_path):
    split, folder = written(tmp_path, [*RING, ("n00", "x" * 50_000)])
    assert sum(path.stat().st_size for path in folder.glob("*.npy")) < 10_000
    assert_same(split, load_split(folder))
    with (folder / "nodes.txt").open("a") as file:
        file.write("new\n")
    with pytest.raises(LinkMoeError, match=r"test_pool.by_place.npy: belongs to the nodes that nodes.txt first listed"):
        load_split(folder)


def test_times_follow_a_link_that_is_moved_into_training(tmp_path):
    _, folder = written(tmp_path, timed_rows(), reading=ReadOptions(time="time"))
    assert (folder / "left_out.txt").read_text() == "3\t40\n4\t40\n5\t41\n"
    kept = (folder / "train_pos.txt").read_text().splitlines()[::-2]
    (folder / "train_pos.txt").write_text("\n".join([*kept, "40\t3"]))
    split = load_split(folder)
    timed = set(zip(*split.nodes.ids[split.graph.links.array().T], split.graph.link_times, strict=True))
    assert timed == {row for row in timed_rows() if f"{row[0]}\t{row[1]}" in [*kept, "3\t40"]}
    (folder / "train_pos.txt").write_text("\n".join([*kept, "40\t41"]))
    with pytest.raises(LinkMoeError, match=r"train_pos.txt, line 86: the link has no time in times.txt"):
        load_split(folder)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("valid_pos.txt", "1\t2\n\n3,4\n", "valid_pos.txt, line 3: expected two node ids with a tab"),
        ("times.txt", "1\t2\tsoon\n", "times.txt, line 1: the time 'soon'"),
        ("split.json", '{"directed": "no"}', "directed must be true or false"),
        ("split.json", "[", "split.json: cannot be read"),
    ],
)
def test_a_bad_edit_is_refused(tmp_path, name, text, message):
    _, folder = written(tmp_path, RING)
    (folder / name).write_text(text)
    with pytest.raises(LinkMoeError, match=message):
        load_split(folder)


def test_a_flag_that_contradicts_the_folder_is_refused(tmp_path):
    with pytest.raises(LinkMoeError, match=r"split.json: the split is not directed"):
        load_split(written(tmp_path, RING)[1], reading=ReadOptions(directed=True))


def test_only_a_new_or_empty_folder_is_written(tmp_path):
    (tmp_path / "out").mkdir()
    split, folder = written(tmp_path, NUMBERED_RING, np.eye(30))
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    write_split_folder(split, folder)
    for taken in (folder, tmp_path, folder / "nodes.txt"):
        with pytest.raises(LinkMoeError, match=r"holds something other|cannot be written"):
            write_split_folder(load_split(frame(NUMBERED_RING), np.eye(30), seed=1), taken)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert list(tmp_path.iterdir()) == [folder]


def test_a_failure_leaves_no_folder(tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(split_writer.np, "save", disk_full)
    with pytest.raises(LinkMoeError, match="out: cannot be written: No space"):
        written(tmp_path, RING)
    assert not list(tmp_path.iterdir())


def own_folder(folder, **parts):
    for name, rows in parts.items():
        write_rows(folder / f"{name}.txt", rows, None, "\t")
    return folder


def test_a_users_directed_split_may_hold_out_a_reverse_link(tmp_path):
    back = [row[::-1] for row in RING]
    folder = own_folder(tmp_path, train_pos=RING, valid_pos=back[:3], valid_neg=back[3:6])
    split = load_split(folder, reading=ReadOptions(directed=True))
    assert (named(split, split.graph.links), named_part(split, "valid")) == (set(RING), set(back[:3]))
    assert named_part(split, "valid", Role.NEGATIVE) == set(back[3:6])
    with pytest.raises(LinkMoeError, match="must share no link"):
        load_split(folder)


def test_a_users_two_sided_split_takes_an_encoding_and_a_feature_table(tmp_path):
    rows = [(f"é{u}", v) for u, v in DRUGS]
    parts = {"train_pos": rows[2:], "valid_pos": rows[:2], "valid_neg": [("éd0", "t9"), ("éd1", "t9")]}
    for path in own_folder(tmp_path, **parts).iterdir():
        path.write_text(path.read_text("utf-8"), "cp1252")
    split = load_split(tmp_path, table_for(rows), reading=ReadOptions(bipartite=True, encoding="cp1252"))
    assert named(split, split.graph.links) == set(rows[2:])
    assert split.graph.side.tolist() == [name[0] == "t" for name in split.nodes.ids]
    assert split.graph.x[split.nodes.find_in_column(np.array([f"éd{i}" for i in range(20)]), 0), 0].diff().min() > 0


def test_a_written_split_still_counts_the_test_links_that_cannot_be_scored(tmp_path):
    back = [(f"n{i:02}", f"n{i + 9:02}") for i in range(6)]
    parts = {
        "valid_pos": RING[:3],
        "test_pos": [*RING[3:6], ("n00", "new")],
        "valid_neg": back[:3],
        "test_neg": back[3:],
    }
    write_split_folder(split := load_split(own_folder(tmp_path, train_pos=RING[6:], **parts)), tmp_path / "out")
    assert load_split(tmp_path / "out").sets["test"].missed == split.sets["test"].missed == 1


def test_a_users_split_with_no_id_on_both_sides_is_two_sided(tmp_path):
    own_folder(tmp_path, train_pos=DRUGS[2:], valid_pos=DRUGS[:2], valid_neg=[("d0", "t9"), ("d1", "t9")])
    assert load_split(tmp_path).nodes.side.sum() == 20
    assert load_split(tmp_path, reading=ReadOptions(bipartite=False)).nodes.side is None


def test_a_folders_matrix_serves_only_a_run_whose_table_was_encoded_alike(tmp_path):
    for name, scale in (("old", 1), ("new", -5)):
        rows = [(name + u, name + v) for u, v in RING]
        table = table_for(rows).assign(x=lambda table, scale=scale: scale * table.x)
        write_split_folder(load_split(frame(rows), table), tmp_path / name)
    with pytest.raises(LinkMoeError, match="give this graph's with --test-features"):
        load_split("old", test_graph="new")
    tested = load_split("old", test_graph="new", test_features=table)
    assert tested.sets["test"].graph.x[:, 0].max() <= tested.graph.x[:, 0].min()
