import struct

import pytest
import torch

from dgl_hip_ops.runtime.structs import make_packer

SOURCE = """
enum Op : i64 { ADD, MUL };
struct Inner { i64 a, b; };
struct Args {
  const float *x, *y;  // a comment; with, punctuation
  Op op;
  Inner inner;
  double scale;

  DEVICE i64 twice() const { return 2 * inner.a; }
};
"""


def test_fields_are_packed_by_name_in_the_order_declared():
    inner, args = (make_packer(SOURCE, name, lambda tensor: 64, None) for name in ("Inner", "Args"))
    packed = args(scale=0.5, inner=inner(b=-3), op="mul", y=torch.ones(1))
    assert struct.unpack("5qd", packed) == (0, 64, 1, 0, -3, 0.5)


def test_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match=r"Inner.*'c'"):
        make_packer(SOURCE, "Inner", id, id)(c=1)


def test_an_array_is_given_as_its_first_items():
    pack = make_packer("struct Args { const void* tables[2]; double numbers[3]; };", "Args", None, lambda tensor: 64)
    assert struct.unpack("2q3d", pack(tables=[torch.ones(1)], numbers=(0.5, 2))) == (64, 0, 0.5, 2, 0)
