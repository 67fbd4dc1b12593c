"""Gathers. Most lie close together, as a resize's do, and then two loads and shuffles serve."""

from collections.abc import Collection

from variform.codegen.llvm.writer import (
    FunctionWriter,
    Operand,
    Pointer,
    literal,
    type_text,
)
from variform.ir.types import F32, I1, I32, INDEX, IntegerType, VectorType, byte_width, element_type

# Every system's pages are multiples of this, so a load within one that has an element can't fault.
_PAGE = 4096
# By the number of lanes: the feature, and its shuffle of floats by a vector of places.
_SHUFFLES = {
    16: ("avx512f", "llvm.x86.avx512.permvar.sf.512"),
    8: ("avx2", "llvm.x86.avx2.permps"),
}


def emit_gather(
    writer: FunctionWriter,
    features: Collection[str],
    base: Pointer,
    origin: Operand,
    offsets: Operand,
    mask: Operand,
    other: Operand,
) -> Operand:
    """`base` is `origin` elements into its buffer. Lanes outside the mask take `other`."""
    type = other.type
    assert isinstance(type, VectorType)
    (width,), element, text = type.shape, type.element, type_text(type.element)

    def at(offset: Operand) -> str:
        return writer.define(f"getelementptr {text}, ptr {base.name}, {offset}")

    def lane_of(lanes: Operand, lane: int) -> Operand:
        return writer.compute(element_type(lanes.type), f"extractelement {lanes}, i32 {lane}")

    def each_lane() -> Operand:
        """Gather instructions are no faster than this, and on some CPUs far slower."""
        # Unused lanes read the buffer's first element.
        safe = writer.select(
            mask, offsets, writer.splat(writer.binary("sub", literal(0, INDEX), origin), width)
        )
        result = Operand(type, "poison")
        for lane in range(width):
            load = f"load {text}, ptr {at(lane_of(safe, lane))}, align {base.alignment}"
            found = writer.compute(element, load)
            result = writer.compute(type, f"insertelement {result}, {found}, i32 {lane}")
        return writer.select(mask, result, other)

    feature, shuffle = _SHUFFLES.get(width, ("", ""))
    if feature not in features or byte_width(type.element) != 4:
        return each_lane()

    # One window starts at the first lane's element, and the other ends at the last one's.
    first = lane_of(offsets, 0)
    bits = writer.compute(IntegerType(width), f"bitcast {mask} to i{width}")
    unused = writer.intrinsic("ctlz", writer.binary("or", bits, 1), literal(0, I1))
    last_lane = writer.binary("xor", unused, width - 1)
    last = writer.compute(INDEX, f"extractelement {offsets}, {last_lane}")
    starts = first, writer.binary("sub", last, width - 1)
    places = [writer.binary("sub", offsets, writer.splat(start, width)) for start in starts]
    in_first, in_second = (writer.compare("icmp ult", each, width) for each in places)
    served = writer.select(mask, writer.binary("or", in_first, in_second), literal(1, mask.type))
    is_near = writer.binary("and", writer.reduce("and", served), lane_of(mask, 0))
    addresses = [at(start) for start in starts]
    for address in addresses:
        number = writer.compute(INDEX, f"ptrtoint ptr {address} to i64")
        within = writer.binary("and", number, _PAGE - 1)
        is_near = writer.binary(
            "and", is_near, writer.compare("icmp ule", within, _PAGE - 4 * width)
        )

    def from_windows() -> Operand:
        floats, picked = VectorType((width,), F32), []
        for address, indices in zip(addresses, places, strict=True):
            window = writer.compute(floats, f"load {type_text(floats)}, ptr {address}, align 4")
            name = writer.call(shuffle, floats, [window, writer.cast("trunc", indices, I32)])
            picked.append(writer.cast("bitcast", Operand(floats, name), type.element))
        return writer.select(mask, writer.select(in_first, *picked), other)

    return writer.branch(is_near, from_windows, each_lane)
