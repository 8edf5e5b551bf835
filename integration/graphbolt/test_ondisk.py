"""gb.OnDiskDataset gives the clean files' data, or an error that names the file and the cause."""

import concurrent.futures
import contextlib
import shutil

import dgl.graphbolt as gb
import numpy as np
import pytest
import torch
import yaml
from dgl.graphbolt.impl import ondisk_dataset

from dgl_hip_ops.plugin.graphbolt import load_graph
from dgl_hip_ops.plugin.graphbolt.state import FIELDS
from integration.graphbolt.helpers import batches, items
from integration.helpers import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:Edge feature is stored")

# An edge's weight is 10 times its source plus its destination, and 100 more in the second type.
FILES = {
    "e.csv": "0,3\n1,0\n2,1\n3,0\n1,2\n",
    "w.npy": np.array([3.0, 10, 21, 30, 12]),
    "back.npy": np.array([[1, 0, 1], [3, 2, 0]], np.uint8),
    "back_w.npy": np.array([113, 102, 110]),
    "x.npy": np.arange(4.0),
    "seeds.npy": np.array([3, 1]),
    "labels.npy": np.array([7, 8]),
}


def entry(path, **fields):
    return {"format": {"csv": "csv", "npy": "numpy"}.get(path[-3:], "torch"), "path": path, **fields}


def plain(x="x.npy", seeds="seeds.npy", labels="labels.npy", edges="e.csv", name="seeds"):
    weights = entry("w.npy", domain="edge", name="w")
    return {
        "graph": {"nodes": [{"num": 4}], "edges": [entry(edges)], "feature_data": [weights]},
        "feature_data": [entry(x, domain="node", name="x", in_memory=False), weights],
        "tasks": [{"test_set": [{"data": [entry(seeds, name=name), entry(labels, name="labels")]}]}],
    }


def typed(back="back.npy", seed_type="a"):
    weights = [entry("back_w.npy", type="b:back:a"), entry("w.npy", type="a:to:a")]
    weights = [fields | {"domain": "edge", "name": "w"} for fields in weights]
    graph = {
        "nodes": [{"type": "b", "num": 2}, {"type": "a", "num": 4}, {"type": "ab", "num": 300}],
        "edges": [entry(back, type="b:back:a"), entry("e.csv", type="a:to:a")],
        "feature_data": weights,
    }
    train_set = [{"type": seed_type, "data": [entry("seeds.npy", name="seeds")]}]
    return {"graph": graph, "feature_data": weights, "tasks": [{"train_set": train_set}]}


@pytest.fixture
def write(tmp_path):
    def write(config, files=None):
        (folder := tmp_path / "data").mkdir(exist_ok=True)
        for name, content in {**FILES, "metadata.yaml": yaml.dump(config), **(files or {})}.items():
            (path := folder / name).parent.mkdir(exist_ok=True)
            if name.endswith(".pt"):
                torch.save(content, path)
            elif isinstance(content, str):
                path.write_bytes(content.encode())
            else:
                np.save(path, content)
        return folder

    return write


def load(folder, **options):
    return gb.OnDiskDataset(str(folder), **options).load()


def preprocess_as_stock(folder, keeps_ids=False):
    """What stock and dgl_hip_ops 0.1 wrote. Stock changes the ids in place, so it gets copies."""
    with pytest.MonkeyPatch.context() as patch:
        read = ondisk_dataset.read_edges
        patch.setattr(ondisk_dataset, "read_edges", lambda *args: [ids.astype(np.int64) for ids in read(*args)])
        return ondisk_dataset.preprocess_ondisk_dataset.__wrapped__(str(folder), keeps_ids)


def assert_weights_are_on_their_edges(dataset):
    graph = dataset.graph
    src, dst = graph.indices.long(), torch.repeat_interleave(graph.csc_indptr.diff())
    is_typed = graph.type_per_edge is not None
    expected = 10 * src + dst if not is_typed else torch.where(src < 4, 10 * src, 100 + 10 * (src - 304)) + dst
    assert graph.edge_attributes["w"].tolist() == expected.tolist()
    seeds, keys = torch.tensor([0], dtype=torch.int32), ["w"]
    if is_typed:
        seeds, keys = {"a": seeds}, {"a:to:a": keys, "b:back:a": keys}
    (batch,) = batches(items(seeds).sample_neighbor(graph, [-1]).fetch_feature(dataset.feature, None, keys))
    fetched = torch.cat([values.double() for values in batch.edge_features[0].values()])
    assert sorted(fetched.flatten().tolist()) == [10, 30, 110][: 2 + is_typed]


def assert_clean(dataset):
    assert_weights_are_on_their_edges(dataset)
    assert dataset.feature.read("node", None, "x").tolist() == [[0], [1], [2], [3]]
    assert_same(dataset.tasks[0].test_set[:], (torch.tensor([3, 1]).int(), torch.tensor([7, 8])))


@pytest.mark.parametrize(
    ("config", "files"),
    [
        (plain(), {}),
        (plain(), {"e.csv": "\ufeff" + FILES["e.csv"].replace("\n", "\r\n")}),
        (plain(), {"e.csv": "\n" + FILES["e.csv"].replace("\n", ",\n") + ",,\n, ,\n"}),
        (plain(), {"e.csv": '0.0, 3.0\n"1","0"\n2,1\n3,0\n1e0,2', "seeds.npy": np.array([3.0, 1])}),
        (plain(edges="e.npy"), {"e.npy": np.array([[0, 1, 2, 3, 1], [3, 0, 1, 0, 2]], np.uint16)}),
        (plain(seeds="s.pt", labels="s.npy"), {"s.pt": torch.tensor([3, 1]), "s.npy": FILES["labels.npy"]}),
        (plain(x="x.pt"), {"x.pt": torch.arange(4.0, requires_grad=True)}),
        (plain(), {"metadata.yaml": "\ufeff" + yaml.dump(plain()).replace("- num", "- type: null\n    num")}),
    ],
)
def test_files_as_people_save_them_give_the_clean_data(write, config, files):
    assert_clean(load(write(config, files)))


@pytest.mark.parametrize("narrows", [True, False])
@pytest.mark.parametrize("config", [plain(), typed()])
def test_the_graph_is_stocks_but_for_the_order_of_its_attributes(write, config, narrows):
    folder = write(config)
    ours = load(folder, include_original_edge_id=True, auto_cast_to_optimal_dtype=narrows).graph
    shutil.rmtree(folder / "preprocessed")
    preprocess_as_stock(folder, True)
    stocks = load_graph(folder / "preprocessed/fused_csc_sampling_graph.pt")
    for graph in (ours, stocks):
        del graph.edge_attributes["w"]
    assert ours.indices.dtype == (torch.int32 if narrows else torch.int64)
    for name in FIELDS:
        torch.testing.assert_close(getattr(ours, name), getattr(stocks, name), check_dtype=narrows)


def test_typed_weights_follow_their_edges_and_a_type_may_have_none(write):
    assert_weights_are_on_their_edges(load(write(typed())))
    folder = write(typed("none.csv"), {"none.csv": "", "back_w.npy": np.empty(0)})
    assert load(folder).graph.edge_attributes["w"].tolist() == [10, 30, 21, 12, 3]


def test_seeds_may_be_hyperlinks(write):
    files = {"seeds.npy": (links := np.array([[3, 1, 0], [2, 0, 3], [1, 1, 2]])), "labels.npy": np.ones(3)}
    assert load(write(plain(), files)).tasks[0].test_set[:][0].tolist() == links.tolist()
    assert load(write(typed(seed_type="a:b:ab"), files)).tasks[0].train_set[:]["a:b:ab"].tolist() == links.tolist()


def test_a_relative_folder_loads_twice(write, monkeypatch):
    monkeypatch.chdir(write(plain()).parent)
    assert_clean(load("data").load())


def test_our_folder_needs_neither_its_record_nor_its_sources(write):
    load(folder := write(plain()))
    for name in ("e.csv", "preprocessed/made_from.json"):
        (folder / name).unlink()
    for keeps_ids in (False, True):
        assert_clean(load(folder, include_original_edge_id=keeps_ids))


def test_one_file_may_serve_as_a_feature_and_as_labels(write):
    dataset = load(write(plain(labels="x.npy"), {"seeds.npy": np.arange(4)}))
    assert (dataset.feature.read("node", None, "x").shape, dataset.tasks[0].test_set[:][1].shape) == ((4, 1), (4,))


@pytest.mark.parametrize(
    ("config", "files", "message"),
    [
        (plain(), {"e.csv": "0,1,2\n1,2,3\n"}, r"e.csv: row 1 is '0,1,2', but a line must be two"),
        (plain(), {"e.csv": "0,1\n1,2,3\n"}, r"e.csv: .*Expected 2 fields in line 2"),
        (plain(), {"e.csv": "src,dst\n0,1\n"}, r"e.csv: row 1 is 'src,dst'.*no header"),
        (plain(), {"e.csv": "0;1\n"}, r"e.csv: row 1 is '0;1'.*comma"),
        (plain(), {"e.csv": "0,1\n2,\n"}, r"e.csv: row 2 is"),
        (plain(), {"e.csv": "0,1\nNA,NA\n"}, r"e.csv: row 2 is"),
        (plain(), {"e.csv": "0,1\n1.5,2\n"}, r"e.csv: row 2 has 1.5, but the node ids are 0 to 3"),
        (plain(), {"e.csv": "0,-1\n"}, r"e.csv: row 1 has -1"),
        (typed(), {"e.csv": "0,4\n"}, r"e.csv: row 1 has 4"),
        (typed(), {"back.npy": np.zeros((3, 2), int)}, r"back.npy: the shape of edges should be \(2, N\)"),
        (typed(), {"back_w.npy": np.ones(1)}, r"back_w.npy: it has 1 rows for 3 edges"),
        (typed(), {"back_w.npy": np.ones((3, 2))}, r"different shapes.*back_w.npy"),
        (plain(), {"x.npy": np.ones((5, 2))}, r"x.npy: it has 5 rows for 4 nodes"),
        (plain(), {"x.npy": np.array(list("abcd"))}, r"x.npy: .*str"),
        (plain(), {"x.npy": "0,1,2,3,4,5"}, r"x.npy: the magic string"),
        (plain(x="x.pt"), {"x.pt": {"x": torch.ones(4)}}, r"x.pt: it must hold one array"),
        (plain(), {"labels.npy": np.ones(4)}, r"labels.npy: it has 4 rows, but .*seeds.npy of the same set has 2"),
        (plain(), {"seeds.npy": np.arange(4) > 1}, r"seeds.npy: it holds bool.*mask"),
        (plain(), {"seeds.npy": np.array([0, 1, 1, 0])}, r"seeds.npy: it is a mask"),
        (plain(), {"seeds.npy": np.array([0, 2**32])}, r"seeds.npy: row 2 has 4294967296"),
        (plain(), {"seeds.npy": np.array([0, np.nan])}, r"seeds.npy: row 2 has nan"),
        (plain(), {"e.csv": ""}, r"e.csv: it is empty"),
        (
            plain(),
            {
                "metadata.yaml": yaml.dump(plain(edges="e.npy")).replace("num: 4", "num: 4000"),
                "e.npy": np.float16([[0], [2049]]),
            },
            r"e.npy: float16 is too narrow",
        ),
        (plain(name="node_pairs"), {"seeds.npy": np.ones((2, 3), int)}, r"seeds.npy: node_pairs has the shape"),
        (typed(seed_type="a:new:b"), {"seeds.npy": np.array([[3, 1], [1, 3]])}, r"seeds.npy: row 2 has 3.*0 to 1"),
        (plain(), {"seeds.npy": np.ones((2, 3), int)}, r"seeds.npy: seeds has the shape \(2, 3\)"),
        (typed(seed_type="a:b:a"), {"seeds.npy": np.array([[3, 2, 1]])}, r"seeds.npy: row 1 has 2.*0 to 1"),
        (typed(seed_type="c"), {}, r"seeds.npy: its type 'c' is none of the graph's"),
        (plain() | {"feature_data": plain()["feature_data"] * 2}, {}, r"metadata.yaml: the feature .* 2 times"),
        (plain(), {"metadata.yaml": yaml.dump(plain()).replace("num: 4", "num: 4,000")}, r"(?s)metadata.yaml: .*num"),
        (plain(), {"metadata.yaml": yaml.dump(typed()).replace("a:to:a", "a:to:c")}, r"metadata.yaml: the edge type"),
    ],
)
def test_an_error_names_the_file_and_the_cause_and_leaves_nothing(write, config, files, message):
    folder = write(config, files)
    with pytest.raises(RuntimeError, match=message):
        load(folder)
    assert list(folder.glob("preprocessed/*")) == []


@pytest.mark.parametrize("place", ["{root}/out", "../out", "../data", "link", "preprocessed", "preprocessed/../../out"])
def test_sources_are_never_written_wherever_they_lie(write, tmp_path, place):
    names = {key: f"{place.format(root=tmp_path)}/{key}.npy" for key in ("x", "seeds", "labels")}
    folder = write(
        plain(**names), {f"{to}/{key}.npy": FILES[f"{key}.npy"] for key in names for to in ("../out", "preprocessed")}
    )
    for link in ("link", "preprocessed/link"):
        (folder / link).symlink_to(tmp_path / "out")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for force in (None, True):
        assert_clean(dataset := load(folder, force_preprocess=force))
        dataset.feature.update("node", None, "x", torch.ones(1, 1).double(), torch.tensor([0]))
    assert {path: path.read_bytes() for path in before} == before
    assert all(path in before or "preprocessed" in path.parts for path in tmp_path.rglob("*.npy"))
    np.save(folder / names["labels"], [5, 6])
    assert load(folder).tasks[0].test_set[:][1].tolist() == [5, 6]


def test_a_failure_keeps_the_last_whole_result_but_does_not_pass_it_off_as_new(write):
    load(folder := write(plain()))
    write(plain(), {"e.csv": "0,0\n" * 5, "labels.npy": np.ones(3)})
    for force in (True, None):
        with pytest.raises(RuntimeError, match=r"labels\.npy"):
            load(folder, force_preprocess=force)
    assert_clean(load(folder, force_preprocess=False))


def test_of_several_openers_one_preprocesses(write, capsys):
    folder = write(plain())
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for dataset in pool.map(load, [folder] * 3):
            assert_clean(dataset)
    assert capsys.readouterr().out.count("Start to preprocess") == 1


@pytest.mark.parametrize("force", [None, False])
@pytest.mark.parametrize(
    ("keeps_ids", "gone"), [(False, None), (False, "x.npy"), (True, "e.csv"), (True, "metadata.yaml")]
)
@pytest.mark.parametrize("config", [plain(), typed()])
def test_a_folder_that_stock_preprocessed_gets_its_weights_right(write, config, keeps_ids, gone, force):
    preprocess_as_stock(folder := write(config, {"back_w.npy": FILES["back_w.npy"] * 1.0}), keeps_ids)
    folder = folder.rename(folder.with_name("moved"))
    if gone:
        (folder / gone).unlink()
    for _ in range(2):
        assert_weights_are_on_their_edges(load(folder, include_original_edge_id=keeps_ids, force_preprocess=force))


@pytest.mark.parametrize("by_stock", [True, False])
def test_a_folder_opens_without_its_sources_and_warns_if_the_order_is_lost(write, by_stock):
    (preprocess_as_stock if by_stock else load)(folder := write(plain()))
    for name in FILES:
        (folder / name).unlink()
    with pytest.warns(RuntimeWarning, match="wrong edges") if by_stock else contextlib.nullcontext():
        weights = load(folder).graph.edge_attributes["w"]
    assert weights.tolist() == ([3, 10, 21, 30, 12] if by_stock else [10, 30, 21, 12, 3])
