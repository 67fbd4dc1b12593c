"""A second kernel for the calls in which a product turns out to have few rows."""

from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.dialects.sizes import loop_sizes
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation
from variform.ir.expressions import estimate, product, unknowns
from variform.ir.passes import Pass
from variform.transforms.kernel.families import Classification
from variform.transforms.kernel.preparing import is_product, prepare_kernel, sharing_loops

# With more, a tile of rows that shares its loads beats reading the other factor for each.
_FEW_ROWS = 4


class AddFewRowKernels(Pass):
    """Gives products and attention whose rows are counted at run time a kernel for few of them.

    A GPU kernel's workgroups have one shape, and a decoder's one token needs another than its
    prompt does.
    """

    name = "add-few-row-kernels"

    def run(self, root: Operation) -> None:
        assert isinstance(root, ModuleOp)
        symbols, added = root.symbols(), dict[str, tuple[str, list[int]] | None]()
        for dispatch in root.find_all(flow.DispatchOp):
            if dispatch.kernel not in added:
                kernel = symbols[dispatch.kernel]
                assert isinstance(kernel, FuncOp)
                limits = _limits(kernel, len(dispatch.workload))
                added[dispatch.kernel] = (_add_twin(kernel, root), limits) if limits else None
            if twin := added[dispatch.kernel]:
                dispatch.small_kernel, dispatch.small_limits = twin


def _limits(kernel: FuncOp, size_count: int) -> list[int] | None:
    """The most that each of a kernel's sizes may be if it has few rows; -1 for any."""
    if (family := Classification.of(kernel).family) not in ("contraction", "attention"):
        return None
    prepare_kernel(kernel := kernel.clone())
    anchor = Classification.of(kernel).anchor
    if anchor is None or not is_product(anchor):
        return None
    rows = product(loop_sizes(anchor)[loop] for loop in sharing_loops(anchor))
    sizes, counted, least = (
        kernel.entry.arguments[:size_count],
        {*unknowns(rows)},
        estimate(rows, 1),
    )
    # Several heads of queries may share one of keys, and one token then has a row for each.
    is_possible = 0 < least <= _FEW_ROWS or (least > 0 and family == "attention")
    if not counted or not counted.issubset(sizes) or not is_possible:
        return None
    return [max(_FEW_ROWS // least, 1) if size in counted else -1 for size in sizes]


def _add_twin(kernel: FuncOp, module: ModuleOp) -> str:
    twin, kind = kernel.clone(), Classification.of(kernel)
    twin.sym_name = f"{kernel.sym_name}_few_rows"
    twin.attributes[flow.KERNEL] = flow.KernelAttr(kind.family, (*kind.roles, "few_rows"))
    return module.body.insert(twin, before=kernel.next).sym_name
