"""Long MLIR programs, each of about `count` ops."""

import random

_OPS = ("addi", "subi", "muli", "xori", "andi", "ori")


def arithmetic(count):
    """One function in which each op uses the one before it."""
    draw = random.Random(0)
    lines = ["func.func @main(%v0: i32, %v1: i32) -> i32 {"]
    for n in range(2, count + 2):
        other = draw.randrange(max(n - 20, 0), n - 1)
        lines.append(f"  %v{n} = arith.{draw.choice(_OPS)} %v{n - 1}, %v{other} : i32")
    return "\n".join([*lines, f"  return %v{count + 1} : i32", "}", ""])


def foldable(count):
    """Adds 1 to a constant, again and again."""
    lines = [
        "func.func @main() -> i32 {",
        "%one = arith.constant 1 : i32",
        "%v0 = arith.constant 0 : i32",
    ]
    lines += [f"%v{n + 1} = arith.addi %v{n}, %one : i32" for n in range(count)]
    return "\n".join([*lines, f"return %v{count} : i32", "}", ""])


def call_chain(count):
    """Each function does a little, and calls the next."""
    depth, functions = count // 5, []
    for n in range(depth):
        last = (
            f"call @f{n + 1}(%b, %a) : (i32, i32) -> i32"
            if n + 1 < depth
            else "arith.ori %a, %b : i32"
        )
        functions.append(f"""func.func {"private" if n else ""} @f{n}(%x: i32, %y: i32) -> i32 {{
          %a = arith.muli %x, %y : i32
          %b = arith.subi %a, %x : i32
          %c = {last}
          return %c : i32
        }}""")
    return "\n".join(functions)


def branching_calls(count):
    """Many calls of a function of several blocks. Each decides the branch in the next."""
    callee = """func.func private @step(%c: i1, %x: i32) -> (i1, i32) {
      cf.cond_br %c, ^yes, ^no
    ^yes:
      %false = arith.constant false
      %square = arith.muli %x, %x : i32
      return %false, %square : i1, i32
    ^no:
      %true = arith.constant true
      return %true, %x : i1, i32
    }"""
    calls = count // 6
    lines = [callee, "func.func @main(%x0: i32) -> i32 {", "%c0 = arith.constant true"]
    lines += [
        f"%c{n + 1}, %x{n + 1} = call @step(%c{n}, %x{n}) : (i1, i32) -> (i1, i32)"
        for n in range(calls)
    ]
    return "\n".join([*lines, f"return %x{calls} : i32", "}", ""])
