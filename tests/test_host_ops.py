"""The interpreter, the compiler and written programs follow the table. Programs check inputs."""

import inspect
import re
from functools import cache

import numpy as np
import pytest

import variform
from tests.fixtures.releases import RELEASES
from tests.support.modules import sample_module
from tests.support.onnx_models import parse_model
from variform.codegen.llvm.host.program import RULES as LOWERING_RULES
from variform.format import Archive
from variform.host_ops import HOST_OPS, STRUCTURE
from variform.runtime import upgrading
from variform.runtime.devices import find_device
from variform.runtime.hal import RULES
from variform.runtime.session import Session

MEMOIZE = "hal.device.memoize"  # The compiler inlines it.


@pytest.mark.parametrize(
    "rules", [RULES, LOWERING_RULES | {MEMOIZE: RULES[MEMOIZE]}], ids=["interpreter", "compiler"]
)
def test_each_rule_takes_the_fields_of_its_row(rules):
    assert set(rules) == set(HOST_OPS)
    for name, row in STRUCTURE.items():
        _, *parameters = inspect.signature(rules[name]).parameters
        assert parameters == [field.name for field in row.operands + row.blocks + row.attributes]


def check_block(block, outer=()):
    arguments, ops, given = block
    defined = {*outer, *arguments}
    for name, results, operands, attributes, blocks in ops:
        row = HOST_OPS[name]
        stated = {field.name for field in row.attributes}
        assert set(attributes) == (stated if name in STRUCTURE else {*stated, "types"})
        assert len(results) == len(row.results) or row.results[0].is_many
        for field, operand in zip(row.operands, operands, strict=True):
            assert defined.issuperset(operand if field.is_many else [operand])
        for inner in blocks:
            check_block(inner, defined)
        defined.update(results)
    assert defined.issuperset(given)


def test_written_and_upgraded_programs_fit_the_table():
    for module in sample_module(), *(path for each in RELEASES for path in each.glob("*.vfm")):
        archive, blocks = Archive(module), []
        for family in archive.manifest["programs"]:
            program = upgrading.read_program(archive, family)
            blocks += program["initializers"]
            blocks += [*program["functions"].values(), *program["costs"].values()]
        for row in upgrading.read_variants(archive):
            exports = upgrading.read_exports(archive, row["exports"])["exports"]
            blocks += [
                row["condition"],
                *(e[k] for e in exports for k in ("workgroups", "scratch")),
            ]
        for block in filter(None, blocks):
            check_block(block)


MODEL = parse_model("""g (float[n, n] x, uint8[m, 3, n] y, bool unused) => (a, b) {
    a = Neg(x)
    b = Add(y, y)
}""")
GOOD = {"x": ((2, 2), "float32"), "y": ((5, 3, 2), "uint8"), "unused": ((), "bool")}
MISTAKES = [
    ("x", (), "input 'x' must have the shape [n, n], but has []"),
    ("x", (2, 2, 1), "input 'x' must have the shape [n, n], but has [2, 2, 1]"),
    ("x", (2, 4), "dimension 'n' is 2 in input 'x', but 4 in input 'x'"),
    ("y", (5, 3, 1), "dimension 'n' is 2 in input 'x', but 1 in input 'y'"),
    ("y", (5, 4, 1), "input 'y' must have the shape [m, 3, n], but has [5, 4, 1]"),
    ("y", (5, 3), "input 'y' must have the shape [m, 3, n], but has [5, 3]"),
    ("unused", (1,), "input 'unused' must have the shape [], but has [1]"),
]


@cache
def module():
    return variform.compile(MODEL, targets="host")


def arrays(**changed):
    return {name: np.ones(*kind) for name, kind in (GOOD | changed).items()}


def call_directly(source, inputs):
    """With none of the work that `Model` does around a call."""
    session = Session(Archive(source), find_device("cpu", 1), None)
    return session.functions["main"](list(inputs.values()), None)


@pytest.mark.parametrize(("name", "shape", "message"), MISTAKES)
def test_the_program_checks_shapes(name, shape, message):
    inputs = arrays(**{name: (shape, GOOD[name][1])})
    with pytest.raises(variform.InputError, match=re.escape(message)):
        call_directly(module(), inputs)
    model = variform.load(module())
    assert model.run(arrays())["b"].sum() == 60
    with pytest.raises(variform.InputError) as caught:
        model.run(inputs)
    assert (caught.type, str(caught.value)) == (variform.InputError, message)


def test_the_program_checks_dtypes():
    with pytest.raises(variform.InputError, match="input 'y' must be uint8, but is int8"):
        call_directly(module(), arrays(y=((5, 3, 2), "int8")))


def test_ir_that_lacks_the_checks_gets_them(tmp_path):
    variform.compile(MODEL, targets="host", dump_dir=tmp_path)
    text, count = re.subn(".*buffer_view.assert.*", "", (tmp_path / "4-hal.mlir").read_text())
    assert count == len(GOOD)
    (tmp_path / "4-hal.mlir").write_text(text)
    resumed = variform.compile(tmp_path / "4-hal.mlir", targets="host", compile_from="hal")
    with pytest.raises(variform.InputError, match="dimension 'n' is 2"):
        variform.load(resumed).run(arrays(x=((2, 4), "float32")))


def test_sizes_that_are_left_open_with_a_question_mark_are_not_taken_to_be_equal():
    model = parse_model("g (float[a, b] x) => (y) { y = Neg(x) }")
    negate = variform.load(variform.compile(model, targets="host", shapes={"x": ("?", "?")}))
    assert negate(np.ones((3, 2))).tolist() == [[-1, -1]] * 3
