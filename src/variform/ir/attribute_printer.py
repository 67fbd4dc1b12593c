"""Writing types, attributes and locations."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from variform.ir import attributes, locations, types
from variform.ir.affine import AffineMap, IntegerSet
from variform.ir.interning import Attribute, Type
from variform.ir.lexer import IDENTIFIER
from variform.ir.literals import float_from_bits, format_elements, format_number
from variform.ir.parameters import parameter_fields, without_none

# A constant with more elements than this is a resource, unless they are all equal.
LARGEST_LITERAL = 256

_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


class AttributePrinter:
    """Each method gives text. `resources` gathers the arrays that the text only names."""

    def __init__(self, use_aliases: bool = False) -> None:
        self._aliases: dict[str, list[str]] | None = {"map": [], "set": []} if use_aliases else None
        self.resources: dict[str, NDArray[Any]] = {}
        self._texts: dict[Attribute, str] = {}

    def string(self, text: str) -> str:
        raw = text.encode(errors="surrogateescape")
        escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % match[0][0], raw)
        return f'"{escaped.decode()}"'

    def word(self, text: str) -> str:
        """Bare if it can be, and otherwise quoted."""
        return text if IDENTIFIER.fullmatch(text) else self.string(text)

    def symbol(self, name: str) -> str:
        return f"@{self.word(name)}"

    def attribute(self, attribute: Attribute) -> str:
        text = self._texts.get(attribute)
        if text is None:
            write = self._type if isinstance(attribute, Type) else self._attribute
            text = self._texts[attribute] = write(attribute)
        return text

    def type(self, type: Type) -> str:
        return self._texts.get(type) or self.attribute(type)

    def types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self.type, types))

    def result_types(self, results: Sequence[Type]) -> str:
        """In parentheses, unless there is just one."""
        bare = len(results) == 1 and not isinstance(results[0], types.FunctionType)
        return self.types(results) if bare else f"({self.types(results)})"

    def function_type(self, inputs: Iterable[Type], results: Sequence[Type]) -> str:
        return f"({self.types(inputs)}) -> {self.result_types(results)}"

    def dictionary(self, entries: Mapping[str, Attribute]) -> str:
        texts = [
            self.word(key) + ("" if value is attributes.UNIT else f" = {self.attribute(value)}")
            for key, value in sorted(entries.items())
        ]
        return f"{{{', '.join(texts)}}}"

    def short(self, attribute: Attribute) -> str:
        """An attribute without its type, if that is the default `i64`."""
        if isinstance(attribute, attributes.IntegerAttr) and attribute.type is types.I64:
            return str(attribute.value)
        return self.attribute(attribute)

    def parameters(self, attribute: Attribute) -> str:
        """What follows a dialect attribute's name. By default, its fields in `<>`."""
        if hasattr(attribute, "print_parameters"):
            return str(attribute.print_parameters(self))
        given = list(zip(attribute.parameters, parameter_fields(attribute.__class__), strict=True))
        while given and given[-1][0] == given[-1][1][1]:
            given.pop()
        texts = [self._parameter(value, hint) for value, (hint, _) in given]
        return f"<{', '.join(texts)}>" if texts else ""

    def _parameter(self, value: Any, hint: Any) -> str:
        hint = without_none(hint)
        if value is None:
            return "?"
        if isinstance(value, Attribute):
            return self.attribute(value)
        if isinstance(value, tuple):
            return f"[{', '.join(self._parameter(each, get_args(hint)[0]) for each in value)}]"
        if isinstance(value, str):
            return self.word(value) if get_origin(hint) is Literal else self.string(value)
        return str(value).lower()

    def alias_section(self) -> str:
        """The definitions of the aliases that the text so far has used."""
        return "".join(line for lines in (self._aliases or {}).values() for line in lines)

    def _aliased(self, kind: str, text: str) -> str:
        if self._aliases is None:
            return text
        name = f"#{kind}{len(self._aliases[kind]) or ''}"
        self._aliases[kind].append(f"{name} = {text}\n")
        return name

    def resource_section(self) -> str:
        """The resources as text, each after its alignment."""
        entries = ",\n".join(
            f'      {name}: "0x40000000{array.view(np.uint8).data.hex().upper()}"'
            for name, array in self.resources.items()
        )
        return f"{{-#\n  dialect_resources: {{\n    builtin: {{\n{entries}\n    }}\n  }}\n#-}}\n"

    def _type(self, type: Attribute) -> str:
        match type:
            case _ if type.name:
                return f"!{type.name}{self.parameters(type)}"
            case types.FunctionType(inputs, results):
                return self.function_type(inputs, results)
            case types.MemRefType(_, _, layout, space):
                extras = [f", {self.short(extra)}" for extra in (layout, space) if extra]
                return f"memref<{self._shape(type)}{''.join(extras)}>"
            case types.TensorType():
                return f"tensor<{self._shape(type)}>"
            case types.VectorType():
                return f"vector<{self._shape(type)}>"
            case types.UnrankedTensorType(element):
                return f"tensor<*x{self.type(element)}>"
            case types.ComplexType(element):
                return f"complex<{self.type(element)}>"
            case types.TupleType(members):
                return f"tuple<{self.types(members)}>"
            case types.IntegerType(width, signedness):
                return f"{signedness}i{width}"
            case types.FloatType(text) | types.OpaqueType(text):
                return text
            case types.IndexType():
                return "index"
            case types.NoneType():
                return "none"
        raise TypeError(f"{type!r} has no name to print")

    def _shape(self, type: Any) -> str:
        sizes = "".join("?x" if size == types.DYNAMIC else f"{size}x" for size in type.shape)
        return sizes + self.type(type.element)

    def _attribute(self, attribute: Attribute) -> str:
        match attribute:
            case _ if attribute.name:
                return f"#{attribute.name}{self.parameters(attribute)}"
            case attributes.IntegerAttr() | attributes.FloatAttr():
                number = format_number(attribute.value, attribute.type)
                is_bool = attribute.type is types.I1
                return number if is_bool else f"{number} : {self.type(attribute.type)}"
            case attributes.StringAttr(text):
                return self.string(text)
            case attributes.UnitAttr():
                return "unit"
            case attributes.ArrayAttr(elements):
                return f"[{', '.join(map(self.short, elements))}]"
            case attributes.DenseArrayAttr(element, values):
                numbers: Sequence[float] = values
                if isinstance(element, types.FloatType):
                    numbers = [float_from_bits(bits, element) for bits in values]
                listed = ", ".join(format_number(number, element) for number in numbers)
                return f"array<{self.type(element)}{': ' if listed else ''}{listed}>"
            case attributes.DictionaryAttr(entries):
                return self.dictionary(dict(entries))
            case attributes.SymbolRefAttr(path):
                return "::".join(map(self.symbol, path))
            case attributes.ElementsAttr():
                return f"{self._elements(attribute)} : {self.type(attribute.type)}"
            case attributes.OpaqueAttr(text):
                return text
            case AffineMap():
                return self._aliased("map", f"affine_map<{attribute}>")
            case IntegerSet():
                return self._aliased("set", f"affine_set<{attribute}>")
            case types.StridedLayout(strides, offset):
                *steps, start = ("?" if n is None else str(n) for n in (*strides, offset))
                return f"strided<[{', '.join(steps)}]{'' if offset == 0 else f', offset: {start}'}>"
            case locations.Location():
                return f"loc({self._location(attribute)})"
        raise TypeError(f"{attribute!r} has no name to print")

    def _elements(self, elements: attributes.ElementsAttr) -> str:
        stored, element = elements.blob.array, elements.type.element
        if stored.size > LARGEST_LITERAL:
            name = f"data_{elements.blob.digest[:16]}"
            self.resources[name] = stored
            return f"dense_resource<{name}>"
        if elements.is_splat:
            return f"dense<{format_number(stored[0], element)}>"
        return f"dense<{format_elements(elements.array, element) if stored.size else ''}>"

    def _location(self, location: locations.Location) -> str:
        match location:
            case locations.FileLocation(file, line, column):
                return f"{self.string(file)}:{line}:{column}"
            case locations.NameLocation(label, child):
                inner = "" if child is locations.UNKNOWN else f"({self._location(child)})"
                return self.string(label) + inner
            case locations.CallSiteLocation(callee, caller):
                return f"callsite({self._location(callee)} at {self._location(caller)})"
            case locations.FusedLocation(parts):
                return f"fused[{', '.join(map(self._location, parts))}]"
        return "unknown"


# Set here, because `Attribute` can't import its own printer.
Attribute.__str__ = lambda self: AttributePrinter().attribute(self)  # type: ignore[method-assign, arg-type]
