"""The GPU schedules give the reference's answer, whatever their choices and the sizes."""

import numpy as np
import pytest

from tests.support.kernels import KernelBuilder, multiply_add
from tests.support.vulkan import BASE, DEVICES, NATIVE, WIDE, VulkanKernel, find_device
from variform.codegen.spirv.backend import generate_kernel, plan_kernel
from variform.dialects import arith, flow, linalg, math, tensor
from variform.errors import CompileError, DeviceError
from variform.ir.types import F32, I1, I8, I32, I64, INDEX, dtype_of

pytestmark = pytest.mark.usefixtures("validated")


@pytest.fixture(params=DEVICES)
def device(request):
    return find_device(request.param)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def sized(build, shape):
    """None stands for a dynamic size."""
    return [build.size() if size is None else size for size in shape]


def widened_product(emit, a, b, accumulator):
    return multiply_add(emit, *(emit(arith.ExtFOp(x, type=F32)) for x in (a, b)), accumulator)


def matmul(shape, element=F32):
    build = KernelBuilder()
    batch, m, n, k = sized(build, shape)
    a, b = build.input(batch, m, k, element=element), build.input(batch, k, n, element=element)
    body = multiply_add if element is F32 else widened_product
    indexing = lambda b, i, j, k: [[b, i, k], [b, k, j]]  # noqa: E731
    product = build.generic((batch, m, n), 1, [a, b], indexing, body, start=0.5)
    return build.finish(build.map(lambda emit, x: emit(math.AbsFOp(x)), product))


def check_matmul(kernel, device, shape, actual, dtype=np.float32):
    batch, m, n, k = actual
    sizes = [size for size, declared in zip(actual, shape, strict=True) if declared is None]
    inputs = [normal(batch, m, k, dtype=dtype), normal(batch, k, n, dtype=dtype)]
    kernel.check(device, sizes, inputs, 1e-4)


def convolution(height, channels, filters, stride, element=F32):
    build = KernelBuilder()
    batch, side = build.size(), (height - 3) // stride + 1
    image = build.input(batch, height, height, channels, element=element)
    weights = build.input(filters // 16, 3, 3, channels, 16, element=element)

    def indexing(b, y, x, f, dy, dx, c):
        return [[b, y * stride + dy, x * stride + dx, c], [f // 16, dy, dx, c, f % 16]]

    # The panel's map gives no loop its size, so the output does.
    body = multiply_add if element is F32 else widened_product
    result = build.generic((batch, side, side, filters), 3, [image, weights], indexing, body, 0)
    dtype = dtype_of(element)
    arrays = normal(2, height, height, channels), normal(filters // 16, 3, 3, channels, 16)
    return build.finish(result), [array.astype(dtype) for array in arrays]


def tiles(rows, columns, x, y, z=1, steps=0, unroll=4):
    threads = {"column_threads": x, "row_threads": y, "depth_threads": z}
    staging = {"staging": int(steps > 0), "staged_steps": steps or 1, "matrix_units": 0}
    return {"rows": rows, "columns": columns, "unroll": unroll, **staging, **threads}


TILINGS = {
    "registers": tiles(4, 8, 4, 8),
    "shared": tiles(4, 4, 8, 16, steps=4),
    "shared-in-rounds": tiles(3, 4, 4, 4, steps=8, unroll=1),
    "split": tiles(2, 4, 4, 4, z=8),
    "shared-and-split": tiles(4, 4, 4, 8, z=4, steps=8),
}


@pytest.mark.parametrize("tiling", TILINGS)
def test_matmul_of_any_size(device, tiling):
    shape = (None,) * 4
    kernel = VulkanKernel(matmul(shape), WIDE, choices=TILINGS[tiling])
    for actual in [(1, 1, 1, 1), (2, 37, 70, 83), (1, 64, 32, 32), (3, 5, 3, 0), (1, 0, 4, 4)]:
        check_matmul(kernel, device, shape, actual)


@pytest.mark.parametrize("target", [BASE, WIDE], ids=lambda target: target.name)
@pytest.mark.parametrize("shape", [(1, 1, 40, 515), (1, 70, 3, 9), (2, 33, 68, 64)], ids=str)
def test_matmul_as_the_cost_model_chooses(device, target, shape):
    check_matmul(VulkanKernel(matmul(shape), target), device, shape, shape)


@pytest.mark.parametrize("tiling", ["registers", "shared", "shared-and-split"])
def test_convolution(device, tiling):
    kernel, inputs = convolution(11, 24, 48, 2)
    VulkanKernel(kernel, WIDE, choices=TILINGS[tiling]).check(device, [2], inputs, 1e-4)


def test_a_tile_with_nothing_to_share_is_still_right(device):
    build = KernelBuilder()
    body = lambda emit, x, largest: emit(arith.MaximumFOp(largest, x))  # noqa: E731
    pool = build.generic((5, 8), 1, [build.input(5, 12, 8)], lambda i, j, k: [[i, k, j]], body, -9)
    kernel = VulkanKernel(build.finish(pool), WIDE, choices=TILINGS["shared-and-split"])
    kernel.check(device, [], [normal(5, 12, 8)])


def test_a_knob_changes_the_code():
    kernel = matmul((1, 64, 64, 64))
    built = [generate_kernel(kernel, WIDE, choices=each) for each in TILINGS.values()]
    assert len({each.binary for each in built}) == len(TILINGS)
    # The tuner refuses a candidate that needs more than the default.
    assert len({each.requirements for each in built}) == 1


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        (tiles(4, 4, 64, 64), "4,096 threads in a workgroup, and the target has 128"),
        (tiles(8, 8, 8, 16, steps=32), "bytes of shared memory, and the target has 16,384"),
        (tiles(4, 4, 8, 8, steps=4) | {"matrix_units": 1}, "no matrix units"),
    ],
)
def test_choices_beyond_the_target_are_refused(choices, message):
    with pytest.raises(CompileError, match=message):
        generate_kernel(matmul((1, 256, 256, 256)), BASE, choices=choices)


def reduce_rows(build, source, shape, combiner, start, element=F32):
    body = lambda emit, x, accumulator: emit(combiner(accumulator, x))  # noqa: E731
    return build.generic(shape[:1], 1, [source], lambda i, j: [[i, j]], body, start, element)


def softmax(length):
    build = KernelBuilder()
    shape = sized(build, (None, length))
    x = build.input(*shape)

    def by_row(values, per_row, body):
        return build.generic(shape, 0, [values, per_row], lambda i, j: [[i, j], [i]], body)

    largest = reduce_rows(build, x, shape, arith.MaximumFOp, -np.inf)
    powers = by_row(x, largest, lambda emit, a, b: emit(math.ExpOp(emit(arith.SubFOp(a, b)))))
    total = reduce_rows(build, powers, shape, arith.AddFOp, 0)
    return build.finish(by_row(powers, total, lambda emit, a, b: emit(arith.DivFOp(a, b))))


@pytest.mark.parametrize("target", [BASE, NATIVE], ids=["shared-memory", "subgroups"])
@pytest.mark.parametrize(
    "choices",
    [
        {"row_per_workgroup": 0, "columns": 4},
        {"row_per_workgroup": 1, "columns": 4, "threads": 128},
        {"row_per_workgroup": 1, "columns": 1, "threads": 8},
    ],
    ids=["thread", "workgroup", "small-workgroup"],
)
def test_softmax_of_any_length(device, target, choices):
    kernel = VulkanKernel(softmax(None), target, choices=choices)
    uses_subgroups = target is NATIVE and choices["row_per_workgroup"]
    assert kernel.needs("GroupNonUniformArithmetic") == bool(uses_subgroups)
    for shape in [(1, 1), (3, 7), (70, 130), (2, 1031)]:
        values = normal(*shape)
        if shape[0] == 70:
            values[1, 77], values[2, 3] = np.nan, -np.inf
        kernel.check(device, shape, [values])


@pytest.mark.parametrize(
    ("combiner", "start", "element"),
    [
        (arith.AddIOp, 5, I64),
        (arith.AddIOp, 5, I8),
        (arith.MinSIOp, 2**31 - 1, I32),
        (arith.OrIOp, 0, I1),
        (arith.MulFOp, 2, F32),
    ],
)
def test_workgroups_reduce_any_type(device, combiner, start, element):
    build, shape = KernelBuilder(), (5, 300)
    source = build.input(*shape, element=element)
    kernel = build.finish(reduce_rows(build, source, shape, combiner, start, element))
    values = np.random.default_rng(0).integers(-(2**40), 2**40, shape).astype(dtype_of(element))
    if element is I1:
        values = np.arange(1500).reshape(shape) % 701 == 0
    elif element is F32:
        values = 1 + normal(*shape) / 100
    target = NATIVE if device.hardware.has("Int64") else BASE
    VulkanKernel(kernel, target, choices={"row_per_workgroup": 1}).check(device, [], [values])


def sum_of_everything():
    build = KernelBuilder()
    shape = (1, build.size())
    return build.finish(reduce_rows(build, build.input(*shape), shape, arith.AddFOp, 0))


@pytest.mark.parametrize("target", [BASE, NATIVE], ids=lambda target: target.name)
def test_the_sum_of_a_million(device, target):
    values = (np.arange(1_000_000) % 7).astype(np.float32)[None]
    _, total = VulkanKernel(sum_of_everything(), target).run(
        device, [values.size], [values], values[0, :1]
    )
    assert total[0] == values.sum(dtype=np.float64)


def test_a_driver_that_cuts_loops_short_is_refused_by_name():
    device = find_device("lavapipe")
    kernel = VulkanKernel(sum_of_everything(), BASE, choices={"row_per_workgroup": 0, "columns": 1})
    outcomes = set()
    for length in (1000, *range(65_528, 65_540), 1_000_000):
        ones = np.ones((1, length), np.float32)
        try:
            assert kernel.run(device, [length], [ones], ones[0, :1])[1][0] == length
            outcomes.add("right")
        except DeviceError as error:
            assert "llvmpipe" in str(error) and "65,535 iterations" in str(error)
            outcomes.add("refused")
    assert outcomes == {"right", "refused"}


def lookup():
    build = KernelBuilder()
    count = build.size()
    ids, table = build.input(count, element=I64), build.input(10, 8)

    def body(emit, id):
        zero, ten = emit(arith.constant(0, I64)), emit(arith.constant(10, I64))
        guard = flow.GuardOp(emit(arith.CmpIOp("ult", id, ten)), id, zero, code=3)
        row = emit(arith.IndexCastOp(emit(guard), type=INDEX))
        return emit(tensor.ExtractOp(table, [row, emit(linalg.IndexOp(1))]))

    return build.finish(build.generic((count, 8), 0, [ids], lambda i, j: [[i]], body))


def test_a_guard_reports_its_code(device):
    kernel, table = VulkanKernel(lookup(), BASE), normal(10, 8)
    kernel.check(device, [3], [np.array([9, 0, 4]), table])
    for bad in (10, -1, 2**32 + 1):
        fault, _ = kernel.run(device, [2], [np.array([1, bad]), table], table[:2])
        assert fault.code == 3


def test_more_workgroups_than_an_axis_holds(device):
    build = KernelBuilder()
    kernel = build.finish(
        build.map(lambda emit, x: emit(arith.NegFOp(x)), build.input(build.size()))
    )
    values = normal(32 * 65_535 + 100)
    VulkanKernel(kernel, BASE, choices={"threads": 32}).check(device, [values.size], [values])


def test_sizes_beyond_the_push_constants_spill(device):
    build = KernelBuilder()
    sizes = [build.size() for _ in range(40)]
    weighted = build.sizes.value(sum(size * (at + 1) for at, size in enumerate(sizes)))
    body = lambda emit, x: emit(arith.AddIOp(x, emit(arith.IndexCastOp(weighted, type=I32))))  # noqa: E731
    kernel = build.finish(build.map(body, build.input(4, element=I32), element=I32))
    VulkanKernel(kernel, BASE).check(device, list(range(-3, 37)), [np.arange(4, dtype=np.int32)])


def test_more_buffers_than_descriptors(device):
    build, count = KernelBuilder(), 40

    def total(emit, first, *others):
        for other in others:
            first = emit(arith.AddFOp(emit(arith.AddFOp(first, first)), other))
        return first

    kernel = build.finish(build.map(total, *(build.input(8) for _ in range(count))))
    VulkanKernel(kernel, BASE).check(device, [], list(normal(count, 8)))


def test_each_family_has_a_schedule():
    kernels = {
        "contraction": matmul((1, 8, 8, 8)),
        "reduction": softmax(9),
        "elementwise": lookup(),
    }
    assert {family: plan_kernel(k, WIDE).family for family, k in kernels.items()} == {
        family: family for family in kernels
    }


@pytest.mark.parametrize("element", [I1, I8], ids=str)
def test_threads_share_a_narrow_product(device, element):
    build = KernelBuilder()
    a, b = build.input(4, 96, element=element), build.input(96, 8, element=element)

    def body(emit, a, b, accumulator):
        return emit(arith.AddIOp(accumulator, emit(arith.MulIOp(a, b))))

    product = build.generic((4, 8), 1, [a, b], lambda i, j, k: [[i, k], [k, j]], body, 1, element)
    kernel = VulkanKernel(build.finish(product), BASE, choices=TILINGS["split"])
    inputs = [(normal(*shape) * 2).astype(np.int8) for shape in [(4, 96), (96, 8)]]
    kernel.check(device, [], [array.astype(dtype_of(element)) for array in inputs])
