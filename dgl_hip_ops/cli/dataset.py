"""The demo's graphs: a synthetic one, or a user's file."""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_hip_ops.errors import InputError
from dgl_hip_ops.primitives.validate import check_ranges


class Dataset(NamedTuple):
    """A graph with features, labels and a split. The fields are named as the arrays of an .npz file are."""

    src: Tensor
    dst: Tensor
    feat: Tensor
    label: Tensor
    train_idx: Tensor
    test_idx: Tensor


def synthetic(nodes: int = 20_000, degree: int = 20, classes: int = 8) -> Dataset:
    """A random graph whose edges mostly stay within a class. A node's own features are too noisy to tell its class."""
    label = torch.arange(nodes) % classes
    dst = torch.randint(nodes, (nodes * degree,))
    same_class = torch.randint(nodes // classes, dst.shape) * classes + label[dst]
    src = same_class.where(torch.rand(dst.shape) < 0.6, torch.randint(nodes, dst.shape))
    feat = torch.randn(classes, 32)[label] * 0.25 + torch.randn(nodes, 32)
    train_idx, test_idx = torch.randperm(nodes).tensor_split([nodes * 3 // 4])
    return Dataset(src, dst, feat, label, train_idx, test_idx)


def _read(path: Path) -> dict[str, np.ndarray]:
    found, what = {}, f"{path} as an .npz file"
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            present = arrays.files
            for name in (name for name in Dataset._fields if name in present):
                what = f"the array {name} of {path}"
                found[name] = np.asarray(arrays[name])  # a member that is no .npy file comes as bytes
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {what}: {error}") from None
    if missing := [name for name in Dataset._fields if name not in found]:
        raise InputError(f"{path} lacks the arrays {', '.join(missing)}; it holds {', '.join(present[:12]) or 'none'}")
    return found


def _integers(name: str, array: np.ndarray, kinds: str = "biuf") -> np.ndarray:
    if array.dtype.kind not in kinds or array.size != max(array.shape, default=-1):
        raise InputError(f"{name} must be a vector of integers, but is {array.dtype} of shape {array.shape}")
    if array.dtype.kind == "f" and (odd := array[~np.isfinite(array) | (array != array.round())]).size:
        raise InputError(f"{name} must hold whole numbers only, but holds {odd[0]}")
    # Past this limit a float has been rounded to a neighbouring id, and an unsigned integer would wrap.
    limit = 2 ** min(np.finfo(array.dtype).nmant + 1, 63) if array.dtype.kind == "f" else 2**63
    if array.size and (largest := max(int(array.max()), -int(array.min()))) >= limit:
        raise InputError(f"{name} reaches {largest}, which is too large for {array.dtype} ids; save it as int64")
    return array.ravel().astype(np.int64)


def _node_set(name: str, array: np.ndarray, num_nodes: int) -> np.ndarray:
    """The ids of a split, which may be saved as ids or as a mask of any type."""
    values = _integers(name, array)
    is_binary = bool(((values == 0) | (values == 1)).all())
    has_repeats = len(np.unique(values)) < len(values)
    if array.dtype.kind == "b" or (is_binary and has_repeats):
        if len(values) != num_nodes:
            raise InputError(f"{name} is a mask of {len(values)} values, but feat has {num_nodes} rows")
        return np.flatnonzero(values)
    if len(values) == num_nodes and (has_repeats or is_binary):
        raise InputError(f"{name} has a value for each node, but is not clearly ids or a mask; save a mask as bool")
    return values


def load(path: Path) -> Dataset:
    """Reads an .npz file of Dataset's arrays, or raises InputError with the array at fault."""
    arrays = _read(path)
    values = arrays.pop("feat")
    if values.dtype.kind not in "biuf" or values.ndim != 2 or not values.size:
        raise InputError(f"feat must be a matrix of numbers, but is {values.dtype} of shape {values.shape}")
    with np.errstate(over="ignore"):
        feat = torch.from_numpy(values.astype(np.float32, order="C"))
    if not feat.isfinite().all():
        raise InputError("feat must be finite in float32, but holds NaN or infinity")
    if ((feat == 0) | (feat == 1)).all():  # bags of words, which DGL's data sets normalise too
        feat /= feat.sum(1, keepdim=True).clamp(min=1)
    label = _integers("label", arrays["label"])
    if len(label) != len(feat):
        raise InputError(f"label must have a value for each of feat's {len(feat)} rows, but has {len(label)}")
    src, dst = (torch.from_numpy(_integers(name, arrays[name], "iuf")) for name in ("src", "dst"))
    splits = (torch.from_numpy(_node_set(name, arrays[name], len(feat))) for name in ("train_idx", "test_idx"))
    data = Dataset(src, dst, feat, torch.from_numpy(label), *splits)

    if len(data.src) != len(data.dst):
        raise InputError(f"src and dst must be equally long, but have {len(data.src)} and {len(data.dst)} ids")
    if not len(data.train_idx) or not len(data.test_idx):
        raise InputError("train_idx and test_idx must not be empty")
    check_ranges([(name, getattr(data, name), len(feat)) for name in ("src", "dst", "train_idx", "test_idx")])
    if (least := int(data.label[torch.cat([data.train_idx, data.test_idx])].min())) < 0:
        raise InputError(f"label must not be negative on training and test nodes, but holds {least}")
    return data._replace(label=data.label.unique(return_inverse=True)[1])  # classes need not be 0, 1, 2...
