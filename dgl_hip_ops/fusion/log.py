"""Debug records of what was fused, and of what forced a tensor with a row for each edge."""

import functools
import logging
import sys
import traceback
from typing import Any

_logger = logging.getLogger("dgl_hip_ops.fusion")
_PLUMBING = ("dgl_hip_ops", "torch", "dgl", "")


# Whether debug records are logged. Ask before making one that takes time to put together.
is_on = functools.partial(_logger.isEnabledFor, logging.DEBUG)


def debug(message: str, *args: object) -> None:
    """Logs a message with the model's line: the nearest that is in one of DGL's layers, or outside the libraries."""
    if is_on():
        for frame, line in traceback.walk_stack(sys._getframe()):
            module = frame.f_globals.get("__name__", "")
            is_layer = module.startswith("dgl.nn.") and not frame.f_code.co_filename.startswith("<dgl_hip_ops")
            if is_layer or module.partition(".")[0] not in _PLUMBING:
                _logger.debug(f"%s:%d: {message}", frame.f_code.co_filename, line, *args)
                return


def forced(cause: Any, shape: tuple[int, ...]) -> None:
    """Logs that `cause` (a torch function, a property's getter, or words) forced an edge tensor of that shape."""
    if is_on():
        named = cause.__self__ if getattr(cause, "__name__", "") == "__get__" else cause
        debug("%s forced an edge tensor of shape %s", getattr(named, "__name__", named), shape)
