import pytest

from dgl_hip_ops.runtime.host_memory import spare_bytes

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {}, 2048),
        ("0::/", {f"{V2}/memory.max": 900, f"{V2}/memory.current": 100}, 800),
        ("0::/a/b", {f"{V2}/a/b/memory.max": "max", f"{V2}/a/memory.max": 70, f"{V2}/a/memory.current": 20}, 50),
        ("5:cpu:/\n4:memory:/a", {f"{V1}/a/memory.limit_in_bytes": 9, f"{V1}/a/memory.usage_in_bytes": 2}, 7),
    ],
)
def test_spare_memory_is_the_least_of_the_machines_and_each_groups(tmp_path, groups, files, expected):
    for name, text in {
        "proc/meminfo": "MemFree: 1 kB\nMemAvailable:  2 kB",
        "proc/self/cgroup": groups,
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert spare_bytes(tmp_path) == expected
