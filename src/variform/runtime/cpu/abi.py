"""The records that a loader and generated code share, as the positions of their 64-bit words.

docs/internals/format.md gives each word's meaning. The C loader has the same records.
"""

from enum import IntEnum


def _words(names: str) -> dict[str, int]:
    return {name: position for position, name in enumerate(names.split())}


SERVICES_VERSION = 1
SERVICES = _words(
    "convention allocate free copy fill lock unlock wait wake give_way "
    "clock clock_id clock_rate advise huge_pages"
)
# A loader fills the words before `variant`, and zeroes the rest.
CONTEXT = _words(
    "globals weights kernels executor pool threads notify features "
    "variant runnable message first_number second_number reason submission template "
    "request blocks peak next_poll entropy uncounted"
)
CONTEXT_WORDS = 32
# The address of each input's record follows these.
REQUEST = _words("context function outputs poll_interval is_observed seed")
NEVER_POLL = -1
# A submission is the executor's `%Call`, whose slots are a segment's values.
SUBMISSION_WORDS = 5
COMMAND_WORDS = 8
TRANSFER_SHIFT = 17  # Threads share a transfer in pieces of 128 KiB.
# A template's words follow these. Each is `fixed << FIELD_BITS | field`: `fixed + values[field]`.
TEMPLATE = _words("length described_length value_count segment guards")
FIELD_BITS = 20


class Status(IntEnum):
    OK = 0
    BAD_INPUT = 1
    MISMATCH = 2  # A bad input, whose message already gives its shape.
    DEVICE_FAILED = 3
    CANCELLED = 4


class Reason(IntEnum):
    """Why generated code calls `notify`."""

    POLL = 0
    START_WORKERS = 1
    SUBMIT = 2


class Home(IntEnum):
    """Where a command's binding lies."""

    TENSOR = 0
    ARENA = 1
    WEIGHTS = 2
    DERIVED_WEIGHTS = 3
