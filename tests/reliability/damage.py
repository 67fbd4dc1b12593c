"""Damaged modules and mutated ONNX files."""

import random
import re
from functools import cache

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

import variform
from tests.support.modules import sample_inputs, sample_module
from tests.support.onnx_models import parse_model
from tests.support.random_graphs import random_graph

_MUTANTS_PER_MODEL = 50
_NUMBERS = (0, 0, 1, 2, 3, 7, 10, 65, -1, -1, -2, -9, 2**15, 2**31 - 1, -(2**31))
_WIDE_NUMBERS = (*_NUMBERS, 2**31, 2**40, 2**63 - 1, -(2**63))
_CONTROL_FLOW = """g (float[n, 3] x, bool c) => (y) {
    a = If(c) <then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { q = Abs(x) }>
    y = Loop(count, , a) <body = b (int64 i, bool on, float[n, 3] v) => (go, w) {
        go = Identity(on)
        w = Add(v, x)
    }>
}"""


def damaged_module(seed, folder):
    data, records, _ = _sound_module(folder)
    chance, damaged = random.Random(seed), bytearray(data)
    if chance.random() < 0.2:
        del damaged[chance.randrange(len(data)) :]
    else:
        # Most of a file is checksummed contents, so most flips aim at the zip's own records.
        near_record = (chance.choice(records) + chance.randrange(70)) % len(data)
        at = near_record if chance.random() < 0.7 else chance.randrange(len(data))
        damaged[at] ^= 1 << chance.randrange(8)
    return damaged


def check_module(seed, folder):
    path = folder / "damaged.vfm"
    path.unlink(missing_ok=True)
    path.write_bytes(damaged_module(seed, folder))
    try:
        model = variform.load(path)
    except variform.LoadError:
        return "refused"
    np.testing.assert_equal(model.run(sample_inputs()), _sound_module(folder)[2])
    return "still right"


@cache
def _sound_module(folder):
    sample_module().save(folder / "sound.vfm")
    data = (folder / "sound.vfm").read_bytes()
    records = [found.start() for found in re.finditer(b"PK[\1-\7]", data)]
    return data, records, variform.load(folder / "sound.vfm").run(sample_inputs())


def check_model(seed, folder):
    (folder / "mutant.onnx").write_bytes(mutated_model(seed))
    try:
        variform.compile(folder / "mutant.onnx", targets="host")
    except variform.CompileError:
        return "refused"
    return "compiles"


def mutated_model(seed):
    """Half have damaged bytes. The others still parse, and have a field changed."""
    chance, model = random.Random(seed), onnx.ModelProto()
    model.CopyFrom(_sound_model(seed // _MUTANTS_PER_MODEL))
    if chance.random() < 0.5:
        for _ in range(chance.randint(1, 2)):
            _change_field(*chance.choice(list(_fields(model))), chance)
        return model.SerializeToString()
    data = bytearray(model.SerializeToString())
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        data[at : at + 1] = chance.choice(
            [[data[at] ^ 1 << chance.randrange(8)]] * 5 + [[], chance.randbytes(2)]
        )
    return bytes(data)


@cache
def _sound_model(number):
    """Small, so that a mutation lands on the graph more often than on a weight."""
    if number % 20 == 0:
        return parse_model(_CONTROL_FLOW, count=np.int64(3))
    models = (random_graph(number + 1_000_000 * turn).model() for turn in range(1, 1000))
    return next(model for model in models if len(model.graph.node) < 4 and model.ByteSize() < 600)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for part in value if field.is_repeated else [value]:
                yield from _fields(part)


def _change_field(message, field, chance):
    value = getattr(message, field.name)
    if field.is_repeated and chance.random() < 0.3:
        value.append(chance.choice(value))
    elif field.is_repeated and (field.message_type or chance.random() < 0.3):
        del value[chance.randrange(len(value))]
    elif field.is_repeated:
        at = chance.randrange(len(value))
        value[at] = _other_value(value[at], field, chance)
    elif field.message_type or field.enum_type or chance.random() < 0.1:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, _other_value(value, field, chance))


def _other_value(value, field, chance):
    if field.name == "op_type":
        return chance.choice(_operator_names())
    if isinstance(value, str):
        return chance.choice(("", "input0", "value0", "value1", "constant0", "batch", "é"))
    if isinstance(value, bytes):
        at = chance.randrange(len(value) + 1) // 8 * 8
        word = chance.choice(_WIDE_NUMBERS).to_bytes(8, "little", signed=True)
        return (value[:at] + word + value[at + 8 :])[: len(value)]
    if isinstance(value, float):
        return chance.choice((0.0, -1.0, 1e38, float("inf"), float("nan")))
    return chance.choice(_WIDE_NUMBERS if field.type == FieldDescriptor.TYPE_INT64 else _NUMBERS)


@cache
def _operator_names():
    return sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
