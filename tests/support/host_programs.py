"""Host programs written as data, and running a module's both compiled and interpreted."""

import json
from contextlib import contextmanager
from functools import cache
from itertools import count

import numpy as np

import variform
from tests.support.onnx_models import parse_model
from variform.codegen.llvm.host.program import VariantData, compile_host
from variform.format import MANIFEST, Archive, Module, encode_json
from variform.runtime.cpu.device import executable_format
from variform.runtime.cpu.features import FEATURE_BITS


def with_entries(module, **entries):
    return Module({**module.entries, **{name: [data] for name, data in entries.items()}})


def manifest_of(module):
    return json.loads(b"".join(module.entries[MANIFEST]))


def interpreted(module):
    """The same module without its compiled host programs."""
    return with_entries(module, **{MANIFEST: encode_json(manifest_of(module) | {"hosts": {}})})


def outcome(function, *inputs):
    """The outputs, or the class and message of the error."""
    try:
        return function(*inputs)
    except variform.Error as error:
        return type(error), str(error)


class BothWays:
    def __init__(self, module, **options):
        assert manifest_of(module)["hosts"]
        self.compiled = variform.load(module, **options)
        self.interpreted = variform.load(interpreted(module), **options)

    def __call__(self, *inputs, entry=None):
        """The outcome, which must be the same."""
        models = self.compiled, self.interpreted
        actual, expected = (outcome(model[entry or model.name], *inputs) for model in models)
        shapes = [[np.shape(each) for each in _tuple(one)] for one in (actual, expected)]
        assert shapes[0] == shapes[1], (entry, inputs, actual, expected)
        np.testing.assert_equal(actual, expected, f"{entry}{inputs}")
        return actual


def _tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


class Function:
    """An entry point that is written op by op. Its inputs are `(dtype, shape)` pairs."""

    def __init__(self, *inputs):
        self._numbers, self._ops = count(), []
        self.ports = [port(f"x{at}", *pair) for at, pair in enumerate(inputs)]
        self.inputs = self.values(len(inputs))

    def values(self, amount):
        return [next(self._numbers) for _ in range(amount)]

    def many(self, amount, name, *operands, blocks=(), **attributes):
        self._ops.append([name, results := self.values(amount), operands, attributes, blocks])
        return results

    def op(self, name, *operands, **attributes):
        return self.many(1, name, *operands, **attributes)[0]

    def do(self, name, *operands, **attributes):
        self.many(0, name, *operands, **attributes)

    def constant(self, value, type="index"):
        return self.op("arith.constant", type=type, value=value)

    def arith(self, name, *operands, type="index", to=None, **attributes):
        name = name if "." in name else f"arith.{name}"
        return self.op(name, *operands, types=[type, to or type], **attributes)

    def compare(self, predicate, a, b):
        return self.arith("cmpi", a, b, to="i1", predicate=predicate)

    def load(self, view, type, offset=0):
        buffer = self.op("hal.buffer_view.buffer", view)
        return self.op("hal.buffer.load", buffer, self.constant(offset), type=type)

    @contextmanager
    def block(self, arguments=0):
        """Gives `[arguments, ops, results]`, whose results are to be filled in."""
        outer, self._ops = self._ops, []
        yield [self.values(arguments), self._ops, []]
        self._ops = outer

    def finish(self, *results):
        """Each result is a view, its dtype and its rank."""
        self.block_data = [self.inputs, self._ops, [view for view, *_ in results]]
        self.outputs = [port(f"y{at}", r[1], ["?"] * r[2]) for at, r in enumerate(results)]
        return self

    def finish_with_word(self, word):
        """Gives an `i64` as the sizes of two empty tensors. `word_in` reads it."""
        buffer = self.op("hal.allocator.allocate", zero := self.constant(0), mappable=True)
        high = self.arith("shrui", word, self.constant(32), type="i64")
        low = self.arith("andi", word, self.constant(2**32 - 1), type="i64")
        views = [self.op("hal.buffer_view.create", buffer, [zero, half]) for half in (high, low)]
        return self.finish(*((view, "uint8", 2) for view in views))


def word_in(outputs):
    high, low = (output.shape[1] for output in outputs)
    return ((high << 32 | low) + 2**63) % 2**64 - 2**63


def port(name, dtype, shape):
    return {"name": name, "dtype": dtype, "shape": list(shape)}


@cache
def _base(targets):
    return variform.compile(parse_model("g (float[n] x) => (y) { y = Neg(x) }"), targets=targets)


def module_of(functions, targets="host"):
    """A module whose entry points are these `Function`s, by name."""
    archive = Archive(_base(targets))
    manifest, program = dict(archive.manifest), archive.read_json("programs/cpu.json")
    program["functions"] = {name: each.block_data for name, each in functions.items()}
    program = json.loads(encode_json(program))
    manifest["entry_points"] = rows = [
        {"name": name, "inputs": each.ports, "outputs": each.outputs}
        for name, each in functions.items()
    ]
    entries = {"programs/cpu.json": encode_json(program)}
    for architecture in FEATURE_BITS:
        if host := manifest["hosts"].get(format := executable_format(architecture)):
            own = [row for row in manifest["variants"] if row["format"] == format]
            variants = [VariantData(row, archive.read_json(row["exports"])) for row in own]
            entries[host["code"]], changes = compile_host(program, rows, variants, architecture)
            host |= changes
    return with_entries(_base(targets), **entries, **{MANIFEST: encode_json(manifest)})
