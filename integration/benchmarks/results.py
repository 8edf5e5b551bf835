"""A file of results: a JSON list with a row for each workload, graph and side, and one that names the device."""

import json


def read(path):
    return json.loads(path.read_text()) if path.exists() else []


def write(path, rows):
    path.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


def device_of(rows):
    return next((row["device"] for row in rows if "device" in row), None)


def renewed(old, new, workloads):
    """The old rows, with those of `new` in their places or after them.

    `workloads` gives the graphs of each one that exists. Rows of any other go, and so do all of another device.
    """
    if device_of(new) is None:  # our side has crashed, so nothing says what these were measured on
        return old
    if device_of(old) != device_of(new):
        old = []
    kept = [row for row in old if "device" in row or row["graph"] in workloads.get(row["workload"], ())]
    return list({(row.get("workload"), row.get("graph"), row.get("side")): row for row in kept + new}.values())
