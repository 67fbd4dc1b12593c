"""The rules for branches, loops and checks."""

from collections.abc import Sequence

from variform.codegen.llvm.host.lowering import Lowering, Rule
from variform.codegen.llvm.host.values import Scalar, UnsupportedError, Value, View, rebuilt
from variform.codegen.llvm.host.writer import HostWriter, verbatim
from variform.host_ops import BAD_STEP
from variform.runtime.cpu.abi import Status
from variform.runtime.interpreter import Block


def check_alike(some: Sequence[Value], others: Sequence[Value]) -> None:
    for one, other in zip(some, others, strict=True):
        if isinstance(one, View) and isinstance(other, View) and len(one.shape) != len(other.shape):
            raise UnsupportedError("the rank of a view depends on the inputs")


def _words(w: HostWriter, values: Sequence[Value]) -> list[str]:
    return [word for value in values for word in w.words(value)]


def _rebuilt_all(like: Sequence[Value], words: Sequence[str]) -> list[Value]:
    rest = iter(words)
    return [rebuilt(value, rest) for value in like]


def _assert(at: Lowering, condition: Scalar, *, message: str) -> None:
    if not condition.known:
        w = at.writer
        w.fail_if(w.pure(f"xor i1 {w.flag(condition)}, true"), verbatim(message))


def _check_ok(at: Lowering, status: Scalar, *, message: str) -> None:
    at.writer.fail_if(at.writer.flag(status), verbatim(message), Status.DEVICE_FAILED)


def _choose(at: Lowering, flags: Sequence[str], blocks: Sequence[Block]) -> list[Value]:
    """Runs the block of the first flag that holds, or else the last block."""
    w, end = at.writer, at.writer.fresh("end")
    given: list[list[Value]] = []
    incoming: list[list[str]] = []
    for flag, block in zip([*flags, None], blocks, strict=True):
        following = end if flag is None else _continue_if(w, flag)
        with w.scope():
            given.append(at.lower(block, []))
            words = _words(w, given[-1])
        check_alike(given[0], given[-1])
        incoming.append([f"[{word}, %{w.label}]" for word in words])
        w.statement(f"br label %{end}")
        w.start_block(following)
    merged = [w.define(f"phi i64 {', '.join(row)}") for row in zip(*incoming, strict=True)]
    return list(map(at.hold, _rebuilt_all(given[0], merged)))


def _continue_if(w: HostWriter, flag: str) -> str:
    """Goes on in a new block. Gives the label that is jumped to otherwise."""
    yes, no = w.fresh("then"), w.fresh("else")
    w.statement(f"br i1 {flag}, label %{yes}, label %{no}")
    w.start_block(yes)
    return no


def _if(at: Lowering, condition: Scalar, then_block: Block, *else_block: Block) -> list[Value]:
    otherwise = else_block[0] if else_block else ((), (), ())
    return _choose(at, [at.writer.flag(condition)], [then_block, otherwise])


def _index_switch(
    at: Lowering, selector: Scalar, default_block: Block, *case_blocks: Block, cases: list[int]
) -> list[Value]:
    w, is_other = at.writer, "true"
    word = w.narrow(selector).text
    for case in cases:
        is_other = w.pure(f"and i1 {is_other}, {w.pure(f'icmp ne i64 {word}, {case}')}")
    flags = [is_other, *(w.pure(f"icmp eq i64 {word}, {case}") for case in cases)]
    return _choose(at, flags[:-1], [default_block, *case_blocks])


class _Loop:
    """A block of phis, which `close` jumps back to."""

    def __init__(self, at: Lowering, inits: Sequence[Value]) -> None:
        w = self._writer = at.writer
        for init in inits:
            at.retain(init)
        words, before, self._head = _words(w, inits), w.label, w.fresh("loop")
        w.statement(f"br label %{self._head}")
        w.start_block(self._head)
        self._first_line = len(w.lines)
        phis = [w.define(f"phi i64 [{word}, %{before}]") for word in words]
        self.carried = _rebuilt_all(inits, phis)

    def close(self, updated: Sequence[Value], *bodies: Block) -> None:
        w = self._writer
        check_alike(self.carried, updated)
        # A trip that submits nothing has no other chance to be cancelled.
        submits = any(op[0] == "hal.device.queue.execute" for body in bodies for op in body[1])
        if not submits and w.executor:
            w.pass_on(w.call_executor("poll", "ptr %context"))
        for line, word in enumerate(_words(w, updated), self._first_line):
            w.lines[line] += f", [{word}, %{w.label}]"
        w.statement(f"br label %{self._head}")


def _for(
    at: Lowering,
    lower_bound: Scalar,
    upper_bound: Scalar,
    step: Scalar,
    inits: Sequence[Value],
    body: Block,
) -> list[Value]:
    w = at.writer
    upper, stride = w.narrow(upper_bound).text, w.narrow(step).text
    if step.known is None or step.known <= 0:
        w.fail_if(w.pure(f"icmp sle i64 {stride}, 0"), BAD_STEP)
    loop = _Loop(at, [lower_bound, *inits])
    count, *carried = loop.carried
    assert isinstance(count, Scalar)
    done = _continue_if(w, w.define(f"icmp slt i64 {count.text}, {upper}"))
    with w.scope():
        updated = at.lower(body, [Scalar(count.text, None, lower_bound.is_unbounded), *carried])
        following = w.define(f"call i64 @llvm.sadd.sat(i64 {count.text}, i64 {stride})")
        loop.close([Scalar(following), *updated], body)
    w.start_block(done)
    return list(map(at.hold, carried))


def _while(at: Lowering, inits: Sequence[Value], before: Block, after: Block) -> list[Value]:
    w, loop = at.writer, _Loop(at, inits)
    with w.scope():
        goes_on, *given = at.lower(before, loop.carried)
        assert isinstance(goes_on, Scalar)
        # Copies, since two of the values may share a block, and each has a use of its own.
        words = [w.define(f"add i64 {word}, 0") for word in _words(w, given)]
        passed = _rebuilt_all(given, words)
        done = _continue_if(w, w.flag(goes_on))
        loop.close(at.lower(after, passed), before, after)
    w.start_block(done)
    return list(map(at.hold, passed))


CONTROL_RULES: dict[str, Rule] = {
    "cf.assert": _assert,
    "util.status.check_ok": _check_ok,
    "scf.if": _if,
    "scf.index_switch": _index_switch,
    "scf.for": _for,
    "scf.while": _while,
}
