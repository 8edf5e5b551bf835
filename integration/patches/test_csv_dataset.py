"""dgl.data.CSVDataset gives the clean files' graphs, or an error that names the file and the cause."""

import functools
import re

import dgl
import numpy as np
import pytest
import torch
import yaml

import dgl_hip_ops
from integration.helpers import assert_same

NODES = 'node_id,label,train,x\n10,1,True,"0.5,1"\n2,0,False,"1.5,2"\n7,2,True,"2.5,3"\n'
EDGES = "src_id,dst_id,w\n10,2,0.25\n2,7,0.5\n"
CLEAN = dgl.heterograph({("_V", "_E", "_V"): ([2, 0], [0, 1])})
CLEAN.ndata.update(
    label=torch.tensor([0, 2, 1]),
    train=torch.tensor([False, True, True]),
    x=torch.tensor([[1.5, 2], [2.5, 3], [0.5, 1]]),
)
CLEAN.edata["w"] = torch.tensor([0.25, 0.5])
SEVERAL = {
    "nodes": "graph_id,node_id\nb,0\na,5\nb,1\n",
    "edges": "graph_id,src_id,dst_id,w\nb,1,0,0.5\n",
    "graphs": "graph_id,label\nb,True\nc,False\na,True\n",
}


@pytest.fixture
def write(tmp_path):
    def write(nodes=NODES, edges=EDGES, graphs=None, **meta):
        files = {"node_data": [{"file_name": "nodes.csv"}], "edge_data": [{"file_name": "edges.csv"}]}
        files |= {"graph_data": {"file_name": "graphs.csv"}} if graphs else {}
        (tmp_path / "meta.yaml").write_text(yaml.dump({"dataset_name": "toy", **files, **meta}))
        for name, text in (("nodes", nodes), ("edges", edges), ("graphs", graphs or "")):
            (tmp_path / f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path)

    return write


def read_by_stock(folder, **options):
    dgl_hip_ops.disable()
    try:
        return dgl.data.CSVDataset(folder, **options)
    finally:
        dgl_hip_ops.enable()


SPELLINGS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: (row := "," * text.split("\n")[0].count(",") + "\n") + text + row + "\n" + row,
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "blanks": lambda text: re.sub(r"(?m)^(\w+),(\w+)", r" \1 , \2 ", text),
    "blanks before quotes": lambda text: text.replace(',"', ', "'),
    "capitals": lambda text: text.replace("True", "TRUE"),
    "float ids": lambda text: text.replace("10,2,", "1e1,2.0,"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them_give_the_clean_graph_twice(write, spelling):
    folder = write(*map(SPELLINGS[spelling], (NODES, EDGES)))
    for _ in ("parsed", "cached"):
        assert_same(dgl.data.CSVDataset(folder)[0], CLEAN)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"nodes": "node_id;x\n2;0,25\n7;1,5\n", "separator": ";"}, r"nodes.csv: row 2, column 'x': '0,25' may be one"),
        ({"nodes": "node_id\tx\n2\t3\n7\t1.234,5\n", "separator": "\t"}, r"nodes.csv: row 3.*'1.234,5' may be one"),
        ({"nodes": 'node_id,x\n2,"1,234.50"\n'}, r"nodes.csv: .*'1,234.50' may be one"),
        ({"nodes": 'node_id,x\n2,"1,500"\n7,"12,250"\n'}, r"nodes.csv: .*'1,500' may be one"),
        ({"nodes": "node_id,x\n2,1\n7,1\n10,1\nTotal,3\n"}, r"nodes.csv: the id 'Total' is no number"),
        ({"nodes": "node_id,x\nSum,3\n2,1\n7,1\n10,1\nMean,1\n"}, r"nodes.csv: the id 'Sum' is no number"),
        ({"nodes": 'node_id\n999\n"1,000"\n'}, r"nodes.csv: the id '1,000' has its digits in groups"),
        ({"nodes": "node_id,x\n2,0,25\n7,1,5\n"}, r"nodes.csv: .*Expected 2 fields in line 2, saw 3"),
        ({"nodes": NODES.replace("2,0,", "2,,")}, r"nodes.csv: row 3, column 'label': '' is no number"),
        ({"nodes": NODES + "8,1\n"}, r"nodes.csv: row 5, column 'train': '' is no number"),
        ({"nodes": NODES.replace("2,0,", "2,(5),")}, r"nodes.csv: row 3.*'\(5\)' is neither"),
        ({"nodes": "node_id,x\n2,NA\n7,5%\n"}, r"nodes.csv: row 3.*'5%' is neither"),
        ({"nodes": NODES.replace("1.5,2", "1.5")}, r"nodes.csv: row 3.*another number of values"),
        ({"nodes": NODES.replace("\n7,", "\n,")}, r"nodes.csv: row 4, column 'node_id': '' is no id"),
        ({"nodes": NODES.replace("\n7,", "\n2.0,")}, r"nodes.csv: row 4.*duplicate id"),
        ({"nodes": NODES + NODES}, r"nodes.csv: row 5.*repeats the header"),
        ({"nodes": NODES.replace("train", "label")}, r"nodes.csv: the column 'label' appears 2 times"),
        ({"nodes": NODES.encode("utf-16")}, r"nodes.csv: 'utf-8' codec"),
        ({"nodes": ""}, r"nodes.csv: No columns"),
        ({"edges": EDGES.replace(",", ";")}, r"edges.csv: it has no column 'src_id'. With the separator ','"),
        ({"edges": EDGES + "2.5,7,1\n"}, r"edges.csv: row 4.*'2.5' is no node of its graph in nodes.csv"),
        ({**SEVERAL, "edges": "graph_id,src_id,dst_id\na,5,0\n"}, r"edges.csv: row 2.*'0' is no node"),
        ({**SEVERAL, "edges": "src_id,dst_id\n0,1\n"}, r"edges.csv: it has no column 'graph_id'"),
        ({**SEVERAL, "graphs": "graph_id\nb\n"}, r"nodes.csv: row 3.*'a' is no graph of graphs.csv"),
        ({**SEVERAL, "graphs": "graph_id\na\nb\na\n"}, r"graphs.csv: row 4.*duplicate id"),
        ({**SEVERAL, "graphs": None}, r"nodes.csv: .*lacks graph_data"),
        ({"edge_data": [{"file_name": "edges.csv", "etype": ["_V", "e", "item"]}]}, r"edges.csv: its etype"),
        ({"edge_data": [{"filename": "edges.csv"}]}, r"(?s)meta.yaml: .*file_name"),
    ],
)
def test_an_error_names_the_file_and_the_cause(write, tmp_path, files, message):
    with pytest.raises(dgl.DGLError, match=message):
        dgl.data.CSVDataset(write(**files))
    assert not (tmp_path / "toy").exists()


def test_lists_may_hold_nan_and_infinity_and_pandas_may_add_its_index_twice(write):
    nodes = ',Unnamed: 0,node_id,x\n0,0,4,"[1, nan]"\n1,1,5,"-inf,NaN"\n'
    with pytest.warns(dgl.base.DGLWarning, match="Unnamed"):
        data = dgl.data.CSVDataset(write(nodes, "src_id,dst_id\n"))[0].ndata
    assert_same(dict(data), {"x": torch.tensor([[1, torch.nan], [-torch.inf, torch.nan]])})


def test_lists_that_cannot_be_one_number_are_lists(write):
    nodes = "node_id;a;b;c;d\n0;[0,25];0.5,1;1,2,3;nan\n"
    data = dgl.data.CSVDataset(write(nodes, "src_id;dst_id\n", separator=";"))[0].ndata
    expected = {"a": [[0, 25]], "b": [[0.5, 1]], "c": [[1, 2, 3]], "d": [torch.nan]}
    assert_same(dict(data), {name: torch.tensor(values) for name, values in expected.items()})
    assert dgl.data.CSVDataset(write('node_id,a\n0,"0,25"\n', "src_id,dst_id\n"))[0].ndata["a"].tolist() == [[0, 25]]


@pytest.mark.parametrize(
    ("ids", "edge", "expected"),
    [
        (["NA", "null", "b"], "NA,null", [0, 2]),
        (["1", "2", "a"], "a,1", [2, 0]),
        (["a", "2", "10"], "2,10\na,a", [1, 2, 0, 2]),
        ([f"{2**53 + 1}", f"{2**53}", '""'], f"{2**53 + 1},{2**53}.0", [1, 0]),
    ],
)
def test_ids_are_matched_exactly(write, ids, edge, expected):
    g = dgl.data.CSVDataset(write("\n".join(["node_id", *ids]), f"src_id,dst_id\n{edge}"))[0]
    assert torch.cat(g.edges()).tolist() == expected


def test_graphs_without_edges_or_nodes_can_be_batched(write):
    folder = write(**SEVERAL)
    for _ in ("parsed", "cached"):
        graphs, labels = zip(*dgl.data.CSVDataset(folder), strict=True)
        batch = dgl.batch(graphs)
        assert (batch.batch_num_nodes().tolist(), batch.batch_num_edges().tolist()) == ([2, 0, 1], [1, 0, 0])
        assert_same([batch.edata["w"], torch.cat(labels)], [torch.tensor([0.5]), torch.tensor([True, False, True])])
    assert dgl.data.CSVDataset(write(edge_data=[]))[0].num_nodes() == 3


def test_typed_graphs_are_those_that_stock_reads(write, tmp_path):
    random = np.random.default_rng(0)

    def table(header, rows):
        return "\n".join([header, *(",".join(map(str, [*row, random.random()])) for row in random.permutation(rows))])

    users = table("graph_id,node_id,x", [(graph, node) for graph in (3, 20) for node in (1, 5, 10)])
    items = table("graph_id,node_id,x", [(graph, node) for graph in (3, 20) for node in "qp"])
    edges = [(graph, random.choice([1, 5, 10]), random.choice(["p", "q"])) for graph in (3, 20) * 9]
    (tmp_path / "items.csv").write_text(items)
    folder = write(
        users,
        table("graph_id,src_id,dst_id,w", edges),
        'graph_id,y,z\n20,1,"[1, 2]"\n3,0,"[3, 4]"\n',
        node_data=[{"file_name": "nodes.csv", "ntype": "user"}, {"file_name": "items.csv", "ntype": "item"}],
        edge_data=[{"file_name": "edges.csv", "etype": ["user", "buys", "item"]}],
    )
    assert_same(list(dgl.data.CSVDataset(folder)), list(read_by_stock(folder, force_reload=True)))


def test_a_parser_gets_the_clean_frame_and_runs_once(write):
    frames = []

    def parse(frame):
        frames.append(frame.to_dict("list"))
        return {"w": frame["w"].to_numpy().squeeze()}

    folder = write(edges="src_id,dst_id,w,kind\n10,2,3,good\n,,,\n")
    for _ in ("parsed", "cached"):
        assert_same(dgl.data.CSVDataset(folder, edata_parser=parse)[0].edata["w"], torch.tensor([3]))
    assert frames == [{"w": [3], "kind": ["good"]}]
    with pytest.raises(dgl.DGLError, match=r"nodes.csv: the parser's 'y' has the shape \(2,\), for 3 rows"):
        dgl.data.CSVDataset(folder, ndata_parser=lambda frame: {"y": np.ones(2)})


def scaled(frame, factor):
    return {"w": frame["w"].to_numpy() * float(factor)}


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, frame):
        return scaled(frame, self.factor)


PARSERS = {
    "an object": Scale,
    "an object with a tensor": lambda factor: Scale(torch.tensor(factor)),
    "a method": lambda factor: Scale(factor).__call__,
    "a closure": lambda factor: lambda frame: scaled(frame, factor),
    "a partial": lambda factor: functools.partial(scaled, factor=factor),
    "no source": lambda factor: eval(f"lambda frame: scaled(frame, {factor})"),
}


@pytest.mark.parametrize("kind", PARSERS)
def test_the_cache_follows_what_a_parser_holds(write, tmp_path, kind):
    folder, written = write(), []
    for factor in (1, 2, 2):
        assert_same(
            dgl.data.CSVDataset(folder, edata_parser=PARSERS[kind](factor))[0].edata["w"], CLEAN.edata["w"] * factor
        )
        written.append((tmp_path / "toy/toy.bin").stat().st_ino)
    assert (written[1] == written[2]) == (kind != "no source")


def test_the_cache_follows_the_files_and_outlives_them(write, tmp_path):
    dgl.data.CSVDataset(write(edges=EDGES.replace("0.25", "0.75")))
    assert_same(dgl.data.CSVDataset(folder := write())[0], CLEAN)
    (tmp_path / "toy/toy.bin").write_bytes(b"half a file")
    assert_same(dgl.data.CSVDataset(folder)[0], CLEAN)
    (tmp_path / "nodes.csv").unlink()
    assert_same(dgl.data.CSVDataset(folder)[0], CLEAN)
    (tmp_path / "edges.csv").write_text(EDGES + "7,7,1\n")
    with pytest.raises(FileNotFoundError, match=r"nodes\.csv"):
        dgl.data.CSVDataset(folder)


def test_stocks_cache_is_used_only_if_the_files_are_gone(write, tmp_path):
    folder = write("node_id,y\n2,0\n7,1\n10,1\n,\n")
    assert read_by_stock(folder)[0].num_nodes() == 4
    assert dgl.data.CSVDataset(folder)[0].num_nodes() == 3
    expected = read_by_stock(write("node_id,y\n2,5\n7,6\n10,7\n"), force_reload=True)[0]
    (tmp_path / "nodes.csv").unlink()
    assert_same(dgl.data.CSVDataset(folder)[0], expected)
