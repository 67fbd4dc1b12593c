"""Writing one function of a host program: `i64 (ptr context, ptr inputs, ptr outputs)`."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from variform.codegen.llvm.executor import result_type
from variform.codegen.llvm.host.values import (
    Buffer,
    Commands,
    Scalar,
    UnsupportedError,
    Value,
    View,
    integer,
)
from variform.codegen.llvm.writer import FunctionWriter
from variform.host_ops import OVERFLOW
from variform.runtime.cpu import abi
from variform.runtime.cpu.abi import Status

_STATUS_BITS = 3


class Data:
    """The messages and templates that the functions of one object share."""

    def __init__(self) -> None:
        self.content = bytearray(8)  # No message lies at 0.
        self._messages: dict[str, int] = {}

    def add(self, content: bytes, alignment: int) -> int:
        self.content += bytes(-len(self.content) % alignment) + content
        return len(self.content) - len(content)

    def message(self, pattern: str) -> int:
        if pattern not in self._messages:
            text = pattern.replace("\0", "\\0").encode(errors="backslashreplace")
            self._messages[pattern] = self.add(text + b"\0", 1)
        return self._messages[pattern]

    def definition(self) -> str:
        text = self.content.hex("\\")
        return f'@data = private constant [{len(self.content)} x i8] c"\\{text}", align 8\n'


def verbatim(message: str) -> str:
    """The pattern of a message that has no blanks."""
    return message.replace("%", "%%")


class HostWriter(FunctionWriter):
    """Addresses are held as integers. `executor` has the offsets of the executor's functions."""

    def __init__(self, data: Data, executor: Mapping[str, int]) -> None:
        super().__init__()
        self.data = data
        self.executor = executor
        self.computed: ChainMap[str, str] = ChainMap()
        self.flags: dict[str, str] = {}  # The `i1` that a word was made from.
        self._failures: list[str] = []
        self._stack_words = 1
        self.start_block("entry")
        self.statement("")  # The stack's record, once its size is known.
        self.uncounted = self.address_in("%context", abi.CONTEXT["uncounted"])
        self.bases = {name: self.load_context(name) for name in ("kernels", "executor", "weights")}

    def finish(self, name: str) -> str:
        self.lines[1] = f"  %stack = alloca [{self._stack_words} x i64]"
        self.statement(f"ret i64 {Status.OK}")
        if self._failures:
            self._write_failure()
        header = f"define i64 @{name}(ptr %context, ptr %inputs, ptr %outputs) nounwind {{"
        return "\n".join([header, *self.lines, "}\n"])

    def _write_failure(self) -> None:
        """Each failure brings its status, and its message's offset unless the executor set one."""
        self.start_block("failed")
        code = self.define(f"phi i64 {', '.join(self._failures)}")
        offset = self.define(f"lshr i64 {code}, {_STATUS_BITS}")
        own = self.define(f"getelementptr i8, ptr @data, i64 {offset}")
        place = self.define(f"getelementptr i64, ptr %context, i64 {abi.CONTEXT['message']}")
        is_set, old = self.define(f"icmp eq i64 {offset}, 0"), self.define(f"load ptr, ptr {place}")
        message = self.define(f"select i1 {is_set}, ptr {old}, ptr {own}")
        self.statement(f"store ptr {message}, ptr {place}")
        self.statement(f"ret i64 {self.define(f'and i64 {code}, {2**_STATUS_BITS - 1}')}")

    # Values.

    def pure(self, text: str) -> str:
        """An instruction, unless an equal one has surely run."""
        if text not in self.computed:
            self.computed[text] = self.define(text)
        return self.computed[text]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code that may not run."""
        self.computed = self.computed.new_child()
        yield
        self.computed = self.computed.parents

    def flag(self, value: Scalar) -> str:
        if value.known is not None:
            return "true" if value.known else "false"
        return self.flags.get(value.text) or self.pure(f"icmp ne i64 {value.text}, 0")

    def from_flag(self, flag: str) -> Scalar:
        self.flags[word := self.pure(f"zext i1 {flag} to i64")] = flag
        return Scalar(word)

    def wide(self, value: Scalar) -> str:
        if value.known is not None and abs(value.known) >= 2**100:
            self.fail_if("true", OVERFLOW)
            return "0"
        if value.is_wide or value.known is not None:
            return value.text
        return self.pure(f"sext i64 {value.text} to i128")

    def wrapped(self, value: Scalar) -> str:
        """The low 64 bits."""
        return self.pure(f"trunc i128 {self.wide(value)} to i64") if value.is_wide else value.text

    def narrow(self, value: Scalar) -> Scalar:
        """Fails the call if the value needs more than 64 bits."""
        if not value.is_wide:
            return value
        low = Scalar(self.wrapped(value), is_unbounded=True)
        self.fail_if(self.pure(f"icmp ne i128 {self.wide(low)}, {self.wide(value)}"), OVERFLOW)
        return low

    def address(self, buffer: Buffer) -> str:
        base = buffer.base.text
        return self.pure(f"add i64 {base}, {buffer.offset}") if buffer.offset else base

    def words(self, value: Value) -> list[str]:
        match value:
            case View(buffer, shape):
                return [*self.words(buffer), *(self.narrow(size).text for size in shape)]
            case Buffer():
                return [self.address(value), value.size.text, value.block or self.uncounted]
            case Commands():
                raise UnsupportedError("a command buffer outlives the block that records it")
        return [self.narrow(value).text]

    # Memory.

    def pointer(self, address: str) -> str:
        return self.pure(f"inttoptr i64 {address} to ptr")

    def _word_in(self, record: str, position: int) -> str:
        # Not `pure`: an address that is kept for later takes a word of the stack.
        return self.define(f"getelementptr i64, ptr {record}, i64 {position}")

    def address_in(self, record: str, position: int) -> str:
        return self.define(f"ptrtoint ptr {self._word_in(record, position)} to i64")

    def load(self, record: str, position: int) -> Scalar:
        return Scalar(self.define(f"load i64, ptr {self._word_in(record, position)}"))

    def store(self, record: str, position: int, word: str) -> None:
        self.statement(f"store i64 {word}, ptr {self._word_in(record, position)}")

    def load_context(self, name: str) -> Scalar:
        return self.load("%context", abi.CONTEXT[name])

    def store_context(self, name: str, word: str) -> None:
        self.store("%context", abi.CONTEXT[name], word)

    def stack(self, words: int) -> str:
        """A record of at least so many words, which serves until the next is asked for."""
        self._stack_words = max(self._stack_words, words)
        return "%stack"

    def count_use(self, block: str, change: int) -> None:
        count = self.load(self.pointer(block), 0)
        self.store(self.pointer(block), 0, self.define(f"add i64 {count.text}, {change}"))

    # Calls and failures.

    def call_executor(self, name: str, *arguments: str) -> Scalar:
        if name not in self.executor:
            raise UnsupportedError("it uses the device before it chooses a variant")
        address = self.define(f"add i64 {self.bases['executor'].text}, {self.executor[name]}")
        function = self.define(f"inttoptr i64 {address} to ptr")
        type = result_type(name)
        result = self.define(f"call {type} {function}({', '.join(arguments)})")
        return Scalar(self.define(f"ptrtoint ptr {result} to i64") if type == "ptr" else result)

    def pass_on(self, status: Scalar) -> None:
        """Ends the call unless the executor's `status` is 0."""
        self.leave_if(self.flag(status), status.text)

    def fail_if(
        self,
        flag: str,
        pattern: str,
        status: Status = Status.BAD_INPUT,
        numbers: Sequence[Scalar] = (),
    ) -> None:
        """`numbers` fill the blanks in the message's pattern."""
        if flag == "false" or (key := f"unless {flag}") in self.computed:
            return
        self.computed[key] = ""
        for name, number in zip(("first_number", "second_number"), numbers, strict=False):
            self.store_context(name, self.wrapped(number))
        self.leave_if(flag, integer(self.data.message(pattern) << _STATUS_BITS | status).text)

    def leave_if(self, flag: str, code: str) -> None:
        self._failures.append(f"[{code}, %{self.label}]")
        self.statement(f"br i1 {flag}, label %failed, label %{(label := self.fresh('on'))}")
        self.start_block(label)
