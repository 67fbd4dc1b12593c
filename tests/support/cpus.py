"""The CPU targets that tests can run on this machine."""

from variform.codegen.llvm.targets import CPU_TARGETS
from variform.compiler.targets import host_target

_HOST = host_target()
_SAME_ARCHITECTURE = [row for row in CPU_TARGETS.values() if row.triple == _HOST.triple]

# Names, best first. They differ between machines, so what a test asserts must hold for each.
RUNNABLE = [row.name for row in _SAME_ARCHITECTURE if {*row.features} <= {*_HOST.features}]

# Every target's schedules, the same on all machines, in instructions that this one has.
SCHEDULES = {
    name: row if name in RUNNABLE else row.with_instructions_of(_HOST)
    for name, row in CPU_TARGETS.items()
}

# A `--target` name where it runs here, and else its stand-in, for this architecture only.
OWN_ARCHITECTURE = {
    row.name: row.name if row.name in RUNNABLE else SCHEDULES[row.name]
    for row in _SAME_ARCHITECTURE
}
