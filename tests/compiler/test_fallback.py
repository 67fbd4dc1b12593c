"""A kernel whose schedule the user didn't give falls back to the plain one."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import parse_model
from tests.support.vulkan import device_name
from variform.compiler import Options
from variform.format import Archive
from variform.report.listings import kernel_listings
from variform.transforms.kernel.structure import Inapplicable
from variform.transforms.schedule import steps
from variform.tuning.database import Database
from variform.tuning.listing import list_schedules

W = np.arange(32 * 48, dtype=np.float32).reshape(32, 48) % 5
X = np.arange(8 * 32, dtype=np.float32).reshape(8, 32) % 3
MODEL = parse_model("g (float[8, 32] x) => (y, z) { y = MatMul(x, w) z = Neg(x) }", w=W)
pytestmark = pytest.mark.parametrize(
    ("target", "device"), [("host", "cpu"), ("vulkan", "lavapipe")]
)


@pytest.fixture(autouse=True)
def products_cannot_be_vectorized(monkeypatch, tmp_path):
    vectorize = steps.vectorize

    def refuse(op, *arguments):
        if op.reduction_loops:
            raise Inapplicable("too large")
        return vectorize(op, *arguments)

    monkeypatch.setattr(steps, "vectorize", refuse)
    # The cache and the worker processes would know nothing of that.
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("VARIFORM_THREADS", "1")


def check(module, device):
    model = variform.load(module, device=device_name(device))
    np.testing.assert_equal(model(X), (X @ W, -X))
    return model


def sections(target):
    return [f"//{text}" for text in list_schedules(MODEL, None, Options(target)).split("//")[1:]]


def test_by_default_and_in_the_report(target, device, validated):
    module = variform.compile(MODEL, targets=target)
    listings = kernel_listings(Archive(module), check(module, device).variant)
    assert not any(listing.problem for listing in listings.values())
    assert sum('"plain"' in listing.texts["schedule"] for listing in listings.values()) == 1


def test_beside_a_schedule_or_a_database_for_other_kernels(target, device, tmp_path):
    (tmp_path / "own.mlir").write_text("".join(s for s in sections(target) if "(Neg" in s))
    check(variform.compile(MODEL, targets=target, schedule=tmp_path / "own.mlir"), device)
    with Database(tmp_path / "other.db", create=True), pytest.warns(match="no verdict"):
        check(variform.compile(MODEL, targets=target, tuning=tmp_path / "other.db"), device)


@pytest.mark.filterwarnings("error")
def test_the_listed_schedules_can_be_passed_back(target, device, tmp_path):
    (tmp_path / "own.mlir").write_text("".join(sections(target)))
    check(variform.compile(MODEL, targets=target, schedule=tmp_path / "own.mlir"), device)


def test_a_schedule_that_the_user_gave_has_no_fallback(target, device, tmp_path):
    name = "cpu/contraction+convolution" if device == "cpu" else "vulkan/contraction"
    shipped = f"{variform.__path__[0]}/codegen/schedules/{name}.mlir"
    with pytest.raises(variform.CompileError, match="can't apply: too large"):
        variform.compile(MODEL, targets=target, schedule=shipped)
