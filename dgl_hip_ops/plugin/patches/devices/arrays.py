"""Makes stand-ins where DGL would hand libdgl a device pointer, and keeps them from its unrouted entry points."""

import ctypes
from typing import Any

import torch
from dgl import backend
from torch import Tensor

from dgl_hip_ops.patching import MISSING, replaces
from dgl_hip_ops.plugin.bridge.arrays import CPU, DeviceArray
from dgl_hip_ops.plugin.bridge.round_trip import lower

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@replaces(MISSING, "dgl.backend:zerocopy_to_dgl_ndarray", "dgl.backend:zerocopy_to_dgl_ndarray_for_write")
def to_array(stock: Any, tensor: Tensor) -> Any:
    """Wraps a GPU tensor in a stand-in. libdgl raises for a CUDA pointer, and aborts the process for a ROCm one."""
    return stock(tensor) if tensor.is_cpu else DeviceArray(tensor)


@replaces(MISSING, "dgl.backend:zerocopy_from_dgl_ndarray")
def from_array(stock: Any, array: Any) -> Any:
    """Takes the tensor out of a stand-in. DGL would export it through DLPack."""
    return array.tensor if type(array) is DeviceArray else stock(array)


@replaces(MISSING, "dgl.ndarray:array")
def copy_to_array(stock: Any, arr: Any, ctx: Any) -> Any:
    """Copies values into an array on any device. DGL's CPU build cannot allocate on a GPU."""
    host = stock(arr.asnumpy() if type(arr) is DeviceArray else arr)
    if ctx is None or ctx.device_type == CPU:
        return host
    return DeviceArray(backend.from_dgl_nd(host).to(backend.to_backend_ctx(ctx)))


@replaces(MISSING, "dgl.ndarray:from_dlpack")
def from_capsule(stock: Any, dltensor: Any) -> Any:
    """Wraps a GPU's DLPack capsule in a stand-in. libdgl aborts the process on a ROCm capsule."""
    # In a DLTensor, the device type comes right after the data pointer.
    device_type = ctypes.c_int.from_address(_capsule_pointer(dltensor, b"dltensor") + ctypes.sizeof(ctypes.c_void_p))
    return stock(dltensor) if device_type.value == CPU else DeviceArray(torch.from_dlpack(dltensor))


@replaces(MISSING, "dgl._ffi.object:ObjectBase.__init_handle_by_constructor__")
def construct(stock: Any, instance: Any, constructor: Any, *args: Any) -> None:
    """Builds one of libdgl's objects from host copies of its arguments, past the router.

    DGL casts `constructor` to a C function unchecked, so it must not be given a routed one.
    """
    stock(instance, getattr(constructor, "stock", constructor), *lower(args))


@replaces(MISSING, "dgl._api_internal:_Value")
def box(stock: Any, value: Any) -> Any:
    """Copies a stand-in to the host for one of libdgl's containers, which bypass the router, as when saving tensors."""
    return stock(lower(value))
