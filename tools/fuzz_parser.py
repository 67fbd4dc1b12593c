"""Coverage-guided fuzzing of the MLIR parser. Needs `pip install atheris`.

    python tools/fuzz_parser.py CORPUS_FOLDER -max_total_time=600

Any text must either raise `IRError`, or verify, print and parse back to the same text.
"""

import contextlib
import functools
import random
import re
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["variform"]):
    from variform.frontends.extension import context_with
    from variform.ir.core import Block, Region
    from variform.ir.diagnostics import IRError
    from variform.ir.parser import parse_module
    from variform.ir.printer import print_op
    from variform.ir.source import Source

    CONTEXT = context_with((), allow_unregistered=True)
    DIALECTS = CONTEXT.dialects()

ROOT = Path(__file__).parents[1]
TOKEN = re.compile(rb'"[^"\n]*"|[%^#!@]?[\w.$]+|\S')
LONGEST_SEED = 4000


def texts():
    """The MLIR in the repository: in files, and in the tests' strings."""
    for path in sorted([*ROOT.glob("tests/**/*.mlir"), *ROOT.glob("src/**/*.mlir")]):
        yield from (part.text for part in Source.read(path).split("// -----"))
    for path in sorted(ROOT.glob("tests/**/*.py")):
        yield from (text for text in path.read_text().split('"""')[1::2] if "%" in text)


def alone(op):
    """An op in a wrapper that supplies its operands."""
    operands = list(dict.fromkeys([*op.operands, *op.captured_values()]))
    block = Block(value.type for value in operands)
    block.insert(op.clone(dict(zip(operands, block.arguments, strict=True))))
    return CONTEXT.unregistered_op("fuzz.wrapper").create(regions=[Region(block)])


def seeds():
    """Each text, and one of each kind of op, in both forms."""
    examples = {}
    for text in texts():
        yield re.sub(r"(?m)^\s*//.*\n", "", text)
        with contextlib.suppress(IRError):
            for op in parse_module(text, CONTEXT).walk():
                examples.setdefault((op.name, *op.attributes), op)
    for op in examples.values():
        if not op.successors:
            yield from (print_op(alone(op), generic=generic) for generic in (False, True))


def check(data):
    try:
        module = parse_module(data.decode(errors="surrogateescape"), CONTEXT)
    except IRError:
        return
    for options in ({}, {"generic": True, "locations": True}):
        text = print_op(module, embed_resources=True, **options)
        assert print_op(parse_module(text, CONTEXT), embed_resources=True, **options) == text


@functools.cache
def kind_of(token):
    return re.sub(rb"[a-z]", b"a", re.sub(rb"\d", b"0", token[:1])), b"." in token


def mutate(data, most, seed):
    """Mostly swaps whole tokens, which gets further into the verifiers than changing bytes."""
    draw, tokens = random.Random(seed), list(TOKEN.finditer(data))
    if draw.random() < 0.25 or not tokens:
        return atheris.Mutate(data, most)
    old = draw.choice(tokens)
    pool = draw.choice([draw.sample(VOCABULARY, 200), [token[0] for token in tokens]])
    alike = [text for text in pool if kind_of(text) == kind_of(old[0])]
    new = draw.choice(draw.choice([alike or pool] * 4 + [pool, [b"", old[0] + b", " + old[0]]]))
    end = draw.choice([old] * 5 + tokens[tokens.index(old) :][:6]).end()
    return (data[: old.start()] + new + data[end:])[:most]


if __name__ == "__main__":
    TEXTS = [text.encode() for text in seeds() if len(text) < LONGEST_SEED]
    NAMES = [op.name.encode() for dialect in DIALECTS for op in dialect.ops]
    VOCABULARY = sorted(
        {*TOKEN.findall(b" ".join(TEXTS)), *NAMES, *(b'"%s"' % name for name in NAMES), b"9" * 19}
    )
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, text in enumerate(TEXTS):
        (corpus / f"seed-{number}").write_bytes(text)
    atheris.Setup(
        [*sys.argv, f"-max_len={LONGEST_SEED}", "-timeout=20"], check, custom_mutator=mutate
    )
    atheris.Fuzz()
