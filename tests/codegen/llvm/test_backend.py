"""Each family of kernel, with every target's schedule, against the reference interpreter."""

import numpy as np
import pytest

from tests.support.cpus import SCHEDULES
from tests.support.kernels import KernelBuilder, NativeKernel, guarded, multiply_add
from variform.codegen.llvm.backend import plan_kernel
from variform.dialects import arith, flow, linalg, math, scf, tensor
from variform.errors import CompileError
from variform.ir.builder import Builder
from variform.ir.types import BF16, F16, F32, F64, I1, I32, I64, INDEX, dtype_of
from variform.reference import run_function
from variform.transforms.kernel.structure import Inapplicable
from variform.transforms.schedule import steps

WIDEST = SCHEDULES["x86-64-v4"]
every_target = pytest.mark.parametrize("target", SCHEDULES.values(), ids=list(SCHEDULES))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def packed_matmul(depth=19, columns=70):
    k = KernelBuilder()
    rows = k.size()
    a, b, bias = k.input(rows, depth), k.input(-(-columns // 16), depth, 16), k.input(columns)
    product = k.generic(
        (rows, columns), 1, [a, b], lambda m, n, r: [(m, r), (n // 16, r, n % 16)], multiply_add, 0
    )

    def bias_relu(emit, x, offset):
        return emit(arith.MaximumFOp(emit(arith.AddFOp(x, offset)), emit(arith.constant(0, F32))))

    indexing = lambda m, n: [(m, n), (n,)]  # noqa: E731
    return k.finish(
        k.generic((rows, columns), 0, [product, bias], indexing, bias_relu), packed=True
    )


@every_target
def test_packed_matmul_with_dynamic_rows(target):
    kernel = NativeKernel(packed_matmul(), target)
    assert kernel.generated.family == "contraction"
    for rows in (0, 1, 2, 3, 4, 5, 6, 7, 37, 401):
        kernel.check([rows], [normal(rows, 19), normal(5, 19, 16), normal(70)])


def test_a_scalar_that_is_read_before_the_loops_leaves_them_shared():
    k = KernelBuilder()
    x, scale = k.input(100_000), k.input(1)
    scaled = k.generic(
        (100_000,), 0, [x, scale], lambda i: [(i,), (0,)], lambda emit, *xs: emit(arith.MulFOp(*xs))
    )
    kernel = NativeKernel(k.finish(scaled), WIDEST)
    assert run_function(kernel.generated.launch, [])[0] > 1
    kernel.check([], [normal(100_000), normal(1)])


def test_a_knob_changes_the_code_and_not_the_answer():
    inputs = [normal(37, 19), normal(5, 19, 16), normal(70)]
    settings = [{}, {"rows": 2}, {"columns": 16}, {"unroll": 3}, {"row_tiles": 1}, {"row_step": 1}]
    settings += [{"last_rows": 0}, {"last_rows": 2}]
    kernels = [NativeKernel(packed_matmul(), WIDEST, choices=choices) for choices in settings]
    assert len({kernel.code for kernel in kernels}) == len(settings)
    assert len({kernel.check([37], inputs).tobytes() for kernel in kernels}) == 1


@every_target
def test_batch_matmul_with_every_size_dynamic_and_a_permuted_result(target):
    k = KernelBuilder()
    rows, columns, depth = k.size(), k.size(), k.size()
    a, b = k.input(3, rows, depth), k.input(depth, 3, columns)
    indexing = lambda m, h, n, r: [(h, m, r), (r, h, n)]  # noqa: E731
    kernel = k.finish(k.generic((rows, 3, columns), 1, [a, b], indexing, multiply_add, 0))
    native = NativeKernel(kernel, target)
    for m, n, r in [(1, 1, 1), (7, 37, 5), (13, 64, 0), (6, 129, 7), (2, 17, 2)]:
        native.check([m, n, r], [normal(3, m, r), normal(r, 3, n)])


@every_target
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 3)])
def test_convolution(target, stride, dilation):
    k = KernelBuilder()
    shape = (8 * stride + 2 * dilation + 1, 10 * stride + 2 * dilation + 1, 5)
    image, weights = k.input(*shape), k.input(3, 3, 3, 5, 16)

    def indexing(y, x, o, dy, dx, i):
        window = (y * stride + dy * dilation, x * stride + dx * dilation, i)
        return [window, (o // 16, dy, dx, i, o % 16)]

    kernel = k.finish(k.generic((9, 11, 40), 3, [image, weights], indexing, multiply_add, 0))
    native = NativeKernel(kernel, target)
    assert native.generated.family == "convolution"
    native.check([], [normal(*shape), normal(3, 3, 3, 5, 16)])


def softmax(axis):
    k = KernelBuilder()
    shape = (k.size(), k.size())
    x = k.input(*shape)
    along = lambda kept, r: [(kept, r) if axis else (r, kept)]  # noqa: E731
    spread = lambda *loops: [loops, (loops[1 - axis],)]  # noqa: E731
    kept = (shape[1 - axis],)
    top = k.generic(kept, 1, [x], along, lambda e, v, acc: e(arith.MaximumFOp(acc, v)), -np.inf)
    powers = k.generic(
        shape, 0, [x, top], spread, lambda e, v, m: e(math.ExpOp(e(arith.SubFOp(v, m))))
    )
    total = k.generic(kept, 1, [powers], along, lambda e, v, acc: e(arith.AddFOp(acc, v)), 0)
    return k.finish(
        k.generic(shape, 0, [powers, total], spread, lambda e, v, s: e(arith.DivFOp(v, s)))
    )


@every_target
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax(target, axis):
    kernel = NativeKernel(softmax(axis), target)
    assert kernel.generated.family == "reduction"
    assert plan_kernel(kernel.kernel, target).choices["lanes"] == 1 - axis
    for shape in [(1, 1), (3, 37), (70, 64), (5, 129), (0, 3), (3, 0)]:
        kernel.check(list(shape), [normal(*shape) - 200])


@every_target
@pytest.mark.parametrize("length", [3, 37, 100])
def test_a_nan_in_any_lane_reaches_the_maximum(target, length):
    k = KernelBuilder()
    x = k.input(length, length)
    body = lambda emit, v, acc: emit(arith.MaximumFOp(acc, v))  # noqa: E731
    kernel = k.finish(k.generic((length,), 1, [x], lambda i, r: [(i, r)], body, -np.inf))
    values = normal(length, length)
    np.fill_diagonal(values, np.nan)
    assert np.isnan(NativeKernel(kernel, target).check([], [values])).all()


@every_target
@pytest.mark.parametrize(
    "indexing",
    [
        lambda i, j: [(j + 1, i + 2)],
        lambda i, j: [(599 - i, 599 - j)],
        lambda i, j: [(i // 3, j % 7 + 5)],
        lambda i, j: [(i * 2 + 1, j * 2)],
    ],
    ids=["transposed", "reversed", "repeated", "strided"],
)
def test_copies(target, indexing):
    k = KernelBuilder()
    kernel = k.finish(k.generic((131, 277), 0, [k.input(600, 600)], indexing, lambda emit, x: x))
    NativeKernel(kernel, target).check([], [normal(600, 600)])


@every_target
@pytest.mark.parametrize("stride", [-1, 2, 3, 9])
@pytest.mark.parametrize("length", [3, 21, 32])
def test_a_strided_read_stays_within_its_span(target, stride, length):
    k, span = KernelBuilder(), (length - 1) * abs(stride) + 1
    indexing = lambda i: [(i * stride + (span - 1 if stride < 0 else 0),)]  # noqa: E731
    kernel = k.finish(k.generic((length,), 0, [k.input(span)], indexing, lambda emit, x: x))
    NativeKernel(kernel, target).check([], [normal(span)])


@every_target
def test_a_transpose_of_any_size(target):
    k = KernelBuilder()
    rows, columns = k.size(), k.size()
    x, indexing = k.input(columns, 2, rows), lambda i, b, j: [(j, b, i)]
    native = NativeKernel(
        k.finish(k.generic((rows, 2, columns), 0, [x], indexing, lambda e, x: x)), target
    )
    for shape in [(1, 1), (8, 8), (37, 19), (64, 300)]:
        native.check(list(shape), [normal(shape[1], 2, shape[0])])


@every_target
@pytest.mark.parametrize(("before", "limit"), [(3, 1000), (3, 19), (0, 19), (40, 19)])
def test_a_clamped_read_touches_only_what_its_lanes_need(target, before, limit):
    k = KernelBuilder()
    length = k.size()
    x = k.input(20)

    def padded(emit):
        shift, low, high = (emit(arith.constant(n, INDEX)) for n in (before, 0, limit))
        position = emit(arith.SubIOp(emit(linalg.IndexOp(0)), shift))
        position = emit(arith.MaxSIOp(position, low)) if before else position
        return emit(tensor.ExtractOp(x, [emit(arith.MinSIOp(position, high))]))

    native = NativeKernel(k.finish(k.generic((length,), 0, [], lambda i: [], padded)), target)
    for size in (1, 17, 23, *([70] if limit < 20 else [])):
        native.check([size], [normal(20)])


@every_target
@pytest.mark.parametrize("rows_of", [1, 21])
def test_a_gather_checks_its_indices_and_no_others(target, rows_of):
    k = KernelBuilder()
    count = k.size()
    table, ids = k.input(9, rows_of), k.input(count, element=I64)

    def look_up(emit, id):
        # A lane that is past the end holds 0, which this check refuses.
        row = emit(
            arith.SubIOp(emit(arith.IndexCastOp(id, type=INDEX)), emit(arith.constant(1, INDEX)))
        )
        valid = emit(arith.CmpIOp("ult", row, emit(arith.constant(9, INDEX))))
        safe = emit(flow.GuardOp(valid, row, emit(arith.constant(0, INDEX)), code=3))
        return emit(tensor.ExtractOp(table, [safe, emit(linalg.IndexOp(1))]))

    kernel = k.finish(k.generic((count, rows_of), 0, [ids], lambda i, j: [(i,)], look_up))
    native, values = NativeKernel(kernel, target), normal(9, rows_of)
    good = np.arange(37) % 9 + 1
    native.check([37], [values, good])
    for position, bad in [(0, 0), (36, 10), (17, 2**40)]:
        wrong = good.copy()
        wrong[position] = bad
        assert native.run([37], [guarded(values), wrong, normal(37, rows_of)]) == 3


@every_target
@pytest.mark.parametrize("narrow", [F16, BF16], ids=str)
@pytest.mark.parametrize("wide", [F32, F64], ids=str)
def test_narrow_floats_round_as_numpy_does(target, narrow, wide):
    k = KernelBuilder()
    x = k.input(k.size(), element=wide)
    body = lambda e, v: e(arith.ExtFOp(e(arith.TruncFOp(v, type=narrow)), type=wide))  # noqa: E731
    special = [0.0, -0.0, np.inf, np.nan, 65520, 1e-7, 1 + 2**-11, 1 + 2**-8, 1 + 3 * 2**-8]
    values = np.concatenate([normal(30), special]).astype(dtype_of(wide))
    result = NativeKernel(k.finish(k.map(body, x, element=wide)), target).check([39], [values])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result, values.astype(dtype_of(narrow)).astype(values.dtype))


@every_target
@pytest.mark.parametrize("narrow", [F16, BF16], ids=str)
def test_a_narrowing_store_of_one_last_lane_stays_in_bounds(target, narrow):
    k = KernelBuilder()
    result = k.map(lambda e, v: e(arith.TruncFOp(v, type=narrow)), k.input(17), element=narrow)
    stored = guarded(np.zeros(17, dtype_of(narrow)))
    NativeKernel(k.finish(result), target).run([], [normal(17), stored])
    np.testing.assert_array_equal(stored, normal(17).astype(stored.dtype))


@every_target
def test_booleans_and_divisions_that_would_trap(target):
    k = KernelBuilder()
    a, b = k.input(5, element=I32), k.input(5, element=I32)
    body = lambda e, x, y: e(arith.CmpIOp("slt", e(arith.FloorDivSIOp(x, y)), y))  # noqa: E731
    native = NativeKernel(k.finish(k.map(body, a, b, element=I1)), target)
    native.check([], [np.int32([7, -7, 7, -7, 100]), np.int32([2, 2, -4, -3, 3])])
    result = guarded(np.zeros(5, np.uint8))
    assert native.run([], [np.int32([-(2**31)] * 5), np.int32([0, -1, 0, -1, 0]), result]) == 0
    assert set(result.tolist()) <= {0, 1}


def test_a_kernel_that_its_schedule_cannot_take_gets_the_plain_one(monkeypatch):
    def refuse(*arguments):
        raise Inapplicable("too large")

    monkeypatch.setattr(steps, "vectorize", refuse)
    kernel = NativeKernel(packed_matmul(), WIDEST)
    assert kernel.generated.family == "plain"
    kernel.check([37], [normal(37, 19), normal(5, 19, 16), normal(70)])
    with pytest.raises(CompileError, match="can't apply: too large"):
        NativeKernel(packed_matmul(), WIDEST, choices={"rows": 2})


def test_a_body_with_a_loop_gets_the_plain_schedule():
    k = KernelBuilder()
    length = k.size()
    x = k.input(length)

    def running_sum(emit):
        zero, one = (emit(arith.constant(n, INDEX)) for n in (0, 1))
        end = emit(arith.AddIOp(emit(linalg.IndexOp(0)), one))
        loop = scf.ForOp.build(zero, end, one, [emit(arith.constant(0, F32))])
        inner = Builder(loop.body)
        term = inner.emit(tensor.ExtractOp(x, [loop.induction_variable]))
        inner.insert(scf.YieldOp([inner.emit(arith.AddFOp(loop.carried[0], term))]))
        return emit(loop)

    native = NativeKernel(k.finish(k.generic((length,), 0, [], lambda i: [], running_sum)), WIDEST)
    assert native.generated.family == "plain"
    np.testing.assert_allclose(native.check([50], [normal(50)]), np.cumsum(normal(50)), atol=1e-5)
