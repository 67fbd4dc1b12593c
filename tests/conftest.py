import os

import pytest

from tests.support import vulkan
from variform.compiler import kernels


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    """The workers of one run share a cache, and neither read nor fill the user's."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VARIFORM_CACHE", str(shared / "kernel-cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_compile_workers_among_test_workers():
    """Every core is busy already, so starting them would only cost time."""
    with pytest.MonkeyPatch.context() as patch:
        if "PYTEST_XDIST_WORKER" in os.environ:
            patch.setattr(kernels, "_MOST_WORKERS", 0)
        yield


@pytest.fixture(scope="session", autouse=True)
def vulkan_drivers():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in vulkan.environment().items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def checking_mode(monkeypatch):
    """Models that a test loads run between guard pages."""
    monkeypatch.setenv("VARIFORM_CHECK_MEMORY", "1")


@pytest.fixture
def validated(monkeypatch, capfd):
    """Fails a test that emits invalid SPIR-V, or makes Vulkan's validation layer speak."""
    yield from vulkan.watch(monkeypatch, capfd)
