"""scripts/test runs this in every process. The collector's passes over torch take half of a short one's time."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
