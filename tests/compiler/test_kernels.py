"""The kernel cache and the worker processes."""

import os
import sys
import time
from dataclasses import dataclass

import pytest

from tests.support.hal import parse
from variform.caches import trim_folder
from variform.codegen.backend import CompiledKernel, Requirement
from variform.compiler import cache, kernels
from variform.compiler.cache import KernelCache
from variform.compiler.jobs import Job
from variform.compiler.kernels import compile_kernels
from variform.compiler.workers import Pool
from variform.errors import CompileError


@dataclass(frozen=True)
class Stamping:
    """A variant whose code says which process made it, and when."""

    flavour: int = 0

    def compile_kernel(self, kernel, *arguments):
        if kernel.sym_name == "bad":
            raise CompileError("refused")
        return CompiledKernel(
            b"%d\n%d" % (os.getpid(), time.time_ns()), kernel, (Requirement("a", "b", 4),)
        )


@dataclass(frozen=True)
class Relay(Stamping):
    """The first process waits until a second one has taken a job."""

    parent: int = 0
    baton: str = ""
    worker_dies: bool = False

    def compile_kernel(self, kernel, *arguments):
        if os.getpid() != self.parent:
            print("noise on standard output")
            open(self.baton, "w").close()
            if self.worker_dies:
                os._exit(1)
        deadline = time.monotonic() + 120
        while not os.path.exists(self.baton) and time.monotonic() < deadline:
            time.sleep(0.01)
        return super().compile_kernel(kernel)


def job(name, variant=None):
    return Job.of(variant or Stamping(), parse(f"func.func @{name}() {{ return }}").body.first)


def build(*jobs, cached=True):
    outcomes = compile_kernels(jobs, KernelCache(cached), lambda done, total: None)
    return [outcomes[each] for each in jobs]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path))
    monkeypatch.setenv("VARIFORM_THREADS", "2")
    monkeypatch.setattr(kernels, "_MOST_WORKERS", 1)
    monkeypatch.setattr(kernels, "_JOBS_PER_WORKER", 3)
    return tmp_path / "kernels"


def test_the_key_is_the_kernel_the_variant_and_the_compiler(monkeypatch):
    first = build(job("f"))
    assert build(job("f")) == first
    assert first[0] not in build(job("g"), job("f", Stamping(1))) + build(job("f"), cached=False)
    monkeypatch.setattr(cache, "compiler_fingerprint", lambda: "edited")
    assert build(job("f")) != first


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", bytes.upper])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    first = build(job("f"))
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    second = build(job("f"))
    assert second != first and build(job("f")) == second


def test_a_cache_that_cannot_be_written_is_no_obstacle(folder):
    folder.write_text("a file where the folder should be")
    assert build(job("f")) != build(job("f"))


def test_trimming_keeps_what_was_used_last(folder):
    store, jobs = KernelCache(), [job(name) for name in "abc"]
    compile_kernels(jobs, store, lambda done, total: None)
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    store.get(jobs[1])
    trim_folder(folder, entry.stat().st_size + 10)
    assert [store.get(each) is not None for each in jobs] == [False, True, False]


def test_a_growing_cache_is_trimmed(folder, monkeypatch):
    monkeypatch.setattr(cache, "compiler_fingerprint", lambda: "the same keys in every run")
    monkeypatch.setattr(cache, "_SIZE_LIMIT", 1000)
    (product,) = build(job("f"))
    for number in range(1000):
        KernelCache().put(Job(Stamping(number), "kernel"), product)
    assert len(list(folder.iterdir())) < 1000


@pytest.mark.parametrize("worker_dies", [False, True])
def test_a_worker_shares_the_jobs_or_hands_them_back(tmp_path, worker_dies):
    variant = Relay(0, os.getpid(), str(tmp_path / "baton"), worker_dies)
    *products, error = build(*(job(name, variant) for name in [*"abcdefghijk", "bad"]))
    assert len({product.code.split()[0] for product in products}) == (1 if worker_dies else 2)
    assert str(error) == "refused"


def test_compiling_goes_on_where_no_worker_can_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert len(build(*map(job, "abcdefghijk"))) == 11


@pytest.mark.parametrize(("names", "count"), [("abcdefgh", 0), ("abcdefghi", 1)])
def test_a_worker_starts_only_for_enough_jobs(monkeypatch, names, count):
    counts = []
    monkeypatch.setattr(kernels, "Pool", lambda count: counts.append(count) or Pool(0))
    build(*map(job, names))
    assert counts == [count]
