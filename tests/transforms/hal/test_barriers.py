import pytest

from tests.support.hal import parse
from variform.dialects.hal.commands import BarrierOp
from variform.transforms.hal.barriers import PlaceBarriers


def fill(buffer, offset, length="%c8"):
    return (
        f"fill_buffer<%cb : !hal.command_buffer> target({buffer} : !hal.buffer)[{offset}, {length}]"
        " pattern(%word : i32)"
    )


def copy(source, target):
    return (
        f"copy_buffer<%cb : !hal.command_buffer> source({source} : !hal.buffer)[%c0]"
        f" target({target} : !hal.buffer)[%c0] length(%c8)"
    )


@pytest.mark.parametrize(
    ("first", "second", "barriers"),
    [
        (copy("%a", "%b"), copy("%a", "%c"), 0),
        (copy("%a", "%b"), copy("%b", "%c"), 1),
        (copy("%a", "%b"), copy("%c", "%a"), 1),
        (copy("%a", "%b"), copy("%c", "%b"), 1),
        (fill("%a", "%c0"), fill("%a", "%c8"), 0),
        (fill("%a", "%c4"), fill("%a", "%c8"), 1),
        (fill("%a", "%c0", "%whole"), fill("%a", "%c8"), 1),
        (fill("%a", "%c0"), fill("%a", "%c8", "%whole"), 0),
        (fill("%a", "%n"), fill("%a", "%later"), 0),
        (fill("%a", "%n"), fill("%a", "%c8"), 1),
        (fill("%part", "%c0"), fill("%a", "%c8"), 1),
    ],
)
def test_a_barrier_only_where_there_is_a_hazard(first, second, barriers):
    module = parse(f"""
    func.func @f(%device: !hal.device, %queue: i64, %word: i32, %n: index,
                 %a: !hal.buffer, %b: !hal.buffer, %c: !hal.buffer) {{
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %c8 = arith.constant 8 : index
      %whole = arith.constant -1 : index
      %later = arith.addi %n, %c8 : index
      %part = hal.buffer.subspan<%a : !hal.buffer>[%c8, %c8] : !hal.buffer
      %cb = hal.command_buffer.create device(%device : !hal.device) mode(OneShot)
          categories(Transfer) affinity(%queue) : !hal.command_buffer
      hal.command_buffer.{first} flags("None")
      hal.command_buffer.{second} flags("None")
      return
    }}""")
    for _ in range(2):
        PlaceBarriers().run(module)
        assert len(module.find_all(BarrierOp)) == barriers
