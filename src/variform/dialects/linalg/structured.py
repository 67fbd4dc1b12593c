"""`linalg.generic`, and what the ops that are special cases of it share."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Literal

from variform.dialects.interfaces import DestinationStyle, shaped_type, shapes_agree
from variform.ir.affine import AffineMap
from variform.ir.attributes import ArrayAttr, DictionaryAttr, StringAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Value
from variform.ir.declaration import Codec
from variform.ir.fields import (
    INT64,
    STRING,
    Attr,
    Body,
    Operand,
    Operands,
    OptionalAttr,
    Result,
    Results,
    array_of,
    instance_of,
)
from variform.ir.interning import Attribute, Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.traits import Pure, Terminator
from variform.ir.types import DYNAMIC, INDEX, MemRefType, TensorType, element_type

PARALLEL, REDUCTION = "parallel", "reduction"
MAPS = array_of(instance_of(AffineMap))
OPERANDS = "(`ins` `(` typed($inputs)^ `)`)? (`outs` `(` typed($outputs)^ `)`)?"


class IteratorTypeAttr(Attribute):
    name = "linalg.iterator_type"
    kind: Literal["parallel", "reduction"]


_ITERATOR: Codec[str] = Codec(
    "iterator type", instance_of(IteratorTypeAttr).accepts, IteratorTypeAttr, lambda a: a.kind
)


@lru_cache(1024)
def _loops_of_kind(iterators: tuple[str, ...], wanted: str) -> tuple[int, ...]:
    return tuple(loop for loop, kind in enumerate(iterators) if kind == wanted)


class YieldOp(Terminator, Pure):
    name = "linalg.yield"
    values = Operands()

    syntax = "attr-dict typed($values)"

    def check(self) -> None:
        if not isinstance(self.parent, StructuredOp):
            self.fail("expected parent op with LinalgOp interface")


class IndexOp(Pure):
    """The position in one loop of the structured op around it."""

    name = "linalg.index"
    dim = Attr(INT64)
    result = Result(INDEX)

    syntax = "$dim attr-dict `:` type($result)"

    def check(self) -> None:
        loops = self.enclosing(StructuredOp)
        if loops is None:
            self.fail("expected parent op with LinalgOp interface")
        if not 0 <= self.dim < (count := len(loops.iterators())):
            self.fail(f"expected dim ({self.dim}) to be lower than the number of loops ({count})")


class StructuredOp(Pure, DestinationStyle):
    """A loop nest. There is one map, and one body argument, for each input and then each output.

    A subclass calls `check_structure` once it has checked what `maps` needs.
    """

    def maps(self) -> Sequence[AffineMap]:
        raise NotImplementedError

    def iterators(self) -> Sequence[str]:
        """By default, the loops that don't index the output are reductions."""
        output = self.maps()[-1]
        return [PARALLEL if d in output.used_dims else REDUCTION for d in range(output.dim_count)]

    def new_body(self) -> Block:
        """The scalar body, for another op to own."""
        return self.regions[0].clone({}).blocks[0]

    def generalized(self) -> "GenericOp":
        """An equal `linalg.generic`, in no block."""
        inputs = self.operands[: -len(self.results)]
        return GenericOp(inputs, self.destinations, self.maps(), self.iterators(), self.new_body())

    def check_structure(self) -> None:
        maps, loop_count = self.maps(), len(self.iterators())
        if len(maps) != len(self.operands):
            self.fail("needs one indexing map for each operand")
        if any(isinstance(operand.type, MemRefType) for operand in self.operands):
            self.fail("works on tensors, not on memrefs")
        if self.regions:
            self._check_body(self.regions[0].blocks[0])
        shapes = [v.type.shape if isinstance(v.type, TensorType) else () for v in self.operands]
        sizes: dict[int, int] = {}
        for position, (shape, map) in enumerate(zip(shapes, maps, strict=True)):
            if map.dim_count != loop_count or len(map.results) != len(shape) or map.symbol_count:
                self.fail(f"indexing map #{position} must go from the loops to the operand's rank")
            for loop, size in zip(map.positions, shape, strict=True):
                if loop is not None and sizes.get(loop, DYNAMIC) == DYNAMIC:
                    sizes[loop] = size
                elif loop is not None and size not in (DYNAMIC, sizes[loop]):
                    self.fail(f"has operands that disagree on the size of loop #{loop}")
        for loop in range(loop_count):
            if loop not in sizes:
                self.fail(f"has no operand that gives the size of loop #{loop}")
        if all(size > 0 for size in sizes.values()):
            self._check_bounds(shapes, [sizes[loop] - 1 for loop in range(loop_count)])

    def _check_body(self, body: Block) -> None:
        if [a.type for a in body.arguments] != [element_type(v.type) for v in self.operands]:
            self.fail("needs one body argument of the element type of each operand")
        yielded = [value.type for value in body.terminator.operands]
        wanted = [element_type(value.type) for value in self.results]
        if yielded != wanted or not isinstance(body.terminator, YieldOp):
            self.fail("must yield one value of the element type of each output")

    def _check_bounds(self, shapes: Sequence[Sequence[int]], last: Sequence[int]) -> None:
        for position, (shape, map) in enumerate(zip(shapes, self.maps(), strict=True)):
            for corner in ([0] * len(last), last) if None in map.positions else ():
                for axis, (index, size) in enumerate(zip(map(*corner), shape, strict=True)):
                    assert isinstance(index, int)
                    if size != DYNAMIC and not 0 <= index < size:
                        place = f"dimension #{axis} of operand #{position}"
                        self.fail(f"reaches index {index} in {place}, whose size is {size}")


class ListsOperands(StructuredOp):
    """A structured op with `ins(...)` and `outs(...)`."""

    inputs = Operands()
    outputs = Operands(TensorType)
    result_tensors = Results(TensorType)

    def infer_types(self) -> Sequence[Type]:
        return [value.type for value in self.outputs]

    def check(self) -> None:
        if [result.type for result in self.results] != self.infer_types() or not self.results:
            self.fail("needs one result of the type of each output, and at least one")

    def print_results(self, printer: Printer) -> str:
        return f"-> {printer.result_types([result.type for result in self.results])}"

    @classmethod
    def parse_results(cls, parser: Parser) -> tuple[list[Type]]:
        return (parser.result_types() if parser.accept("->") else [],)


class GenericOp(ListsOperands):
    """Runs its body at each point of a loop nest, on the elements that the maps select."""

    name = "linalg.generic"
    indexing_maps = Attr(MAPS)
    iterator_types = Attr(array_of(_ITERATOR))
    body = Body()
    doc = OptionalAttr(STRING)
    library_call = OptionalAttr(STRING)

    syntax = f"""
        custom<traits>(attr-dict) {OPERANDS} custom<extras>(attr-dict) $body
        custom<results>(type($result_tensors))
    """

    @staticmethod
    def build(
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        maps: Iterable[AffineMap],
        iterators: Iterable[str],
        compute: Callable[[Builder, Sequence[Value]], Sequence[Value]],
    ) -> "GenericOp":
        """`compute` builds the body from its arguments, and returns the values to yield."""
        body = Block(element_type(value.type) for value in (*inputs, *outputs))
        builder = Builder(body)
        builder.insert(YieldOp(compute(builder, body.arguments)))
        return GenericOp(inputs, outputs, maps, iterators, body)

    def maps(self) -> Sequence[AffineMap]:
        return self.indexing_maps

    def iterators(self) -> Sequence[str]:
        return self.iterator_types

    @property
    def loop_count(self) -> int:
        return len(self.iterator_types)

    @property
    def parallel_loops(self) -> list[int]:
        return [*_loops_of_kind(self.iterator_types, PARALLEL)]

    @property
    def reduction_loops(self) -> list[int]:
        return [*_loops_of_kind(self.iterator_types, REDUCTION)]

    @property
    def input_maps(self) -> tuple[AffineMap, ...]:
        return self.indexing_maps[: len(self.inputs)]

    @property
    def output_maps(self) -> tuple[AffineMap, ...]:
        return self.indexing_maps[len(self.inputs) :]

    def check(self) -> None:
        self.check_structure()

    def print_traits(self, printer: Printer) -> str:
        keys = ("doc", "indexing_maps", "library_call")
        traits = {key: self.attributes[key] for key in keys if key in self.attributes}
        traits["iterator_types"] = array_of(STRING).wrap(self.iterator_types)
        return printer.dictionary(traits)

    @classmethod
    def parse_traits(cls, parser: Parser) -> tuple[dict[str, Attribute]]:
        position, traits = parser.start, parser.attribute()
        if not isinstance(traits, DictionaryAttr):
            parser.fail("expected a dictionary with the indexing maps", position)
        entries = dict(traits.entries)
        if isinstance(iterators := entries.get("iterator_types"), ArrayAttr):
            words = {StringAttr(kind): _ITERATOR.wrap(kind) for kind in (PARALLEL, REDUCTION)}
            kinds = [
                words.get(k, k) if isinstance(k, StringAttr) else k for k in iterators.elements
            ]
            entries["iterator_types"] = ArrayAttr(tuple(kinds))
        return (entries,)

    def print_extras(self, printer: Printer) -> str:
        extras = printer.attr_dict(self, self.declaration.attribute_keys)
        return extras and f"attrs ={extras}"

    @classmethod
    def parse_extras(cls, parser: Parser) -> tuple[dict[str, Attribute]]:
        if not parser.accept("attrs"):
            return ({},)
        parser.expect("=")
        return (parser.dictionary(),)


class SoftmaxOp(Pure, DestinationStyle):
    name = "linalg.softmax"
    input = Operand(TensorType)
    output = Operand(TensorType)
    dimension = Attr(INT64)
    result = Result(TensorType, like="output")

    syntax = """
        attr-dict `dimension` `(` $dimension `)`
        `ins` `(` typed($input) `)` `outs` `(` typed($output) `)` `->` type($result)
    """

    def check(self) -> None:
        if not shapes_agree(shaped_type(self.input).shape, shaped_type(self.output).shape):
            self.fail("incompatible output shape")
        if not 0 <= self.dimension < shaped_type(self.input).rank:
            self.fail("incorrect dimension specified")
