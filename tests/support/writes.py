"""Ways to write values into a tensor. torch counts only the first."""

import torch


def _like(tensor, values):
    return torch.as_tensor(values, dtype=tensor.dtype).to(tensor.device)


def _memory(tensor):
    """The simulated device keeps it in a tensor on the CPU."""
    return getattr(tensor, "host", tensor)


def _through_dlpack(tensor, values):
    alias = torch.from_dlpack(_memory(tensor))
    alias.copy_(_like(alias, values))


def _through_numpy(tensor, values):
    """On a GPU, CuPy takes NumPy's place."""
    if _memory(tensor).is_cpu:
        _memory(tensor).numpy()[...] = values
    else:
        import cupy

        cupy.from_dlpack(tensor)[...] = cupy.from_dlpack(_like(tensor, values))


WRITES = {
    "in place": lambda tensor, values: tensor.copy_(_like(tensor, values)),
    ".data": lambda tensor, values: tensor.data.copy_(_like(tensor, values)),
    "DLPack": _through_dlpack,
    "NumPy": _through_numpy,
}
