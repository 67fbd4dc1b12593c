import os

import pytest

from tests.support.systems import on_linux
from variform.errors import DeviceError
from variform.runtime.cpu.threads import MAX_THREADS, thread_count

V1 = "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n"


@on_linux("it is about cgroups")
@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, MAX_THREADS),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, MAX_THREADS),
        (
            V1,
            {
                "cpu,cpuacct/docker/abc/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/docker/abc/cpu.cfs_period_us": "50000",
            },
            2,
        ),
        ("", {}, MAX_THREADS),
    ],
)
def test_cgroup_quotas(tmp_path, groups, files, expected):
    contents = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    from variform.runtime.cpu.systems.linux import cgroup_quotas

    assert min(cgroup_quotas(tmp_path), default=MAX_THREADS) == expected


@on_linux("it replaces sched_getaffinity")
def test_the_argument_beats_the_environment_which_beats_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {3})
    monkeypatch.delenv("VARIFORM_THREADS", raising=False)
    assert thread_count(None) == 1
    monkeypatch.setenv("VARIFORM_THREADS", "5")
    assert (thread_count(None), thread_count(7)) == (5, 7)


def test_bad_counts(monkeypatch):
    with pytest.raises(DeviceError, match="threads must be a whole number from 1 to"):
        thread_count(0)
    monkeypatch.setenv("VARIFORM_THREADS", "many")
    with pytest.raises(DeviceError, match="VARIFORM_THREADS must be .* not 'many'"):
        thread_count(None)
