"""Random `linalg.generic`s of any form, compiled, against a plain loop nest."""

import itertools
import random

import numpy as np
import pytest

from tests.support.mlir import compiled

COMBINERS = {
    "addi": lambda old, new: old + new,
    "maxsi": max,
    "subi": lambda old, new: old - new,
}


def random_index(draw, loops):
    first, second = draw.choice(loops), draw.choice(loops)
    plain = [first] * 4
    return draw.choice([*plain, f"{first} * 2 + {second}", f"6 - {first}", f"{first} mod 2", "1"])


def at(indices, point):
    """Affine expressions are nearly Python."""
    return tuple(eval(index.replace("mod", "%"), {}, point) for index in indices)


@pytest.mark.parametrize("seed", range(20))
def test_random_generic(seed):
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    sizes = {loop: draw.choice([1, 2, 3, 7]) for loop in "ijk"[: draw.randint(1, 3)]}
    loops = list(sizes)
    written = draw.sample(loops, draw.randint(0, len(loops)))
    maps = [
        draw.sample(loops, len(loops)),
        [random_index(draw, loops) for _ in range(draw.randint(0, 3))],
        written + draw.choice([[], [], ["1"], written[:1]]),
    ]
    shapes = [[sizes.get(index, 20) for index in indices] for indices in maps]
    arrays = [np.array(numbers.integers(-9, 9, shape), np.int32) for shape in shapes]
    extents = ["".join(draw.choice(["?x", f"{n}x", f"{n}x"]) for n in shape) for shape in shapes]
    a, b, out = (f"tensor<{text}i32>" for text in extents)
    combiner, counted = draw.choice(list(COMBINERS)), draw.randrange(len(loops))
    counts = draw.random() < 0.5
    affine = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(m)})>" for m in maps)
    kinds = ", ".join('"parallel"' if loop in written else '"reduction"' for loop in loops)
    model = compiled(f"""
    func.func @main(%a: {a}, %b: {b}, %out: {out}) -> ({out}, {out}) {{
      %r = linalg.generic {{indexing_maps = [{affine}], iterator_types = [{kinds}]}}
          ins(%a, %b : {a}, {b}) outs(%out : {out}) {{
      ^bb0(%x: i32, %y: i32, %old: i32):
        %index = linalg.index {counted} : index
        %number = arith.index_cast %index : index to i32
        %product = arith.muli %x, %y : i32
        %term = arith.addi %product, {"%number" if counts else "%x"} : i32
        %new = arith.{combiner} %old, %term : i32
        linalg.yield %new : i32
      }} -> {out}
      %sum = arith.addi %r, %out : {out}
      return %r, %sum : {out}, {out}
    }}""")
    expected = arrays[2].copy()
    for position in itertools.product(*map(range, sizes.values())):
        x, y, target = (at(indices, dict(zip(loops, position, strict=True))) for indices in maps)
        addend = position[counted] if counts else arrays[0][x]
        expected[target] = COMBINERS[combiner](
            expected[target], arrays[0][x] * arrays[1][y] + addend
        )
    result, total = model(*arrays)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(total, expected + arrays[2])
