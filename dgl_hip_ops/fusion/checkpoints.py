"""A checkpoint runs its function again in the backward pass, and relies on the second run to do what the first did.

Where fusion stops depends on all that a program does to its edge values, even on whether it logs one.
"""

from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from dgl_hip_ops.fusion import scope
from dgl_hip_ops.torch_compat import backward_pass_id, saved_tensor_hooks

_verdicts: Any = WeakIdKeyDictionary()


def may_be_run_twice() -> bool:
    """Whether this could be either run of a checkpoint, of either kind, or of a reversible layer."""
    hooks, is_in_custom_function, backward_pass = scope.region()
    return hooks is not None or is_in_custom_function or backward_pass != -1


def forbid_users_code() -> bool:
    """Whether both runs may have to save the same tensors, and nobody has asked for fusion in them."""
    return saved_tensor_hooks(True) is not None and scope.mode() is scope.Mode.DEFAULT


def in_every_run(subject: object, is_plain: bool) -> bool:
    """Whether a layer or a function is plain enough to fuse. Under a checkpoint, a no is final.

    A hook may be gone by the second run, as a lazy layer's is.
    """
    if saved_tensor_hooks(True) is None:
        return is_plain
    if backward_pass_id() == -1 or subject not in _verdicts:
        _verdicts[subject] = is_plain and _verdicts.get(subject, True)
    return bool(_verdicts[subject])
