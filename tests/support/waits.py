"""How often an operation of torch's waits for a GPU. tests/test_simulated.py holds this to torch's debug mode."""

import torch

aten = torch.ops.aten
# These read a result, a size or a check from the device, so many times.
_READS = {
    **dict.fromkeys([aten._local_scalar_dense, aten.equal, aten.allclose, aten.nonzero, aten.masked_select], 1),
    **dict.fromkeys([aten._unique, aten._unique2, aten.unique_consecutive, aten.unique_dim], 1),
    **dict.fromkeys([aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.linalg_eig], 1),
    aten.bincount: 2,
}
_TAKE_A_NUMBER = {aten.masked_fill, aten.masked_fill_, aten.index_fill, aten.index_fill_}  # last, perhaps as a tensor
PUTS = {aten.index_put, aten.index_put_, aten._index_put_impl_}


def _is_mask(index):
    return index.dtype in (torch.bool, torch.uint8)


def _indexing_waits(indices, values=None, accumulates=False, *_):
    """A mask on the device is counted, and ids or a number on the host are uploaded."""
    indices = [index for index in indices if index is not None]
    masks = sum(_is_mask(index) and not index.is_cpu and index.numel() > 0 for index in indices)
    is_number = values is not None and values.is_cpu
    if is_number and masks == len(indices) == 1 and not accumulates:
        return 0  # it becomes masked_fill_
    return masks + is_number + sum(index.is_cpu and not _is_mask(index) and index.numel() > 0 for index in indices)


def waits_in(function, args, kwargs):
    """For a call that has a tensor or a result on the device."""
    packet = function.overloadpacket
    if not (args and isinstance(args[0], torch.Tensor) and args[0].numel()):
        return 0
    if packet is aten.copy_:
        return int(args[0].is_cpu != args[1].is_cpu and not any(args[2:]))
    if packet is aten._to_copy:
        crosses = (kwargs.get("device") or args[0].device).type != args[0].device.type
        return int(crosses and not kwargs.get("non_blocking"))
    if packet is aten.index or packet in PUTS:
        return _indexing_waits(*args[1:])
    if function is aten.repeat_interleave.Tensor:
        return 2 * (kwargs.get("output_size") is None)
    if packet in _TAKE_A_NUMBER:
        return int(isinstance(args[-1], torch.Tensor) and not args[-1].is_cpu)
    if packet is aten.histc:
        return 2 * (not any(args[2:]))  # without a range, it finds the least and the greatest
    if function is aten.normal.Tensor_Tensor:
        return 2  # it checks the deviations twice
    return _READS.get(packet, 0)
