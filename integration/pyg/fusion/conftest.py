from integration.fusion.conftest import log  # noqa: F401 (fuses on a graph of any size)
