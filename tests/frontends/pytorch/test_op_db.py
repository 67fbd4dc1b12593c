import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pytorch import import_torch

# Each is judged on one sample of each type.
SEEDED_OPERATORS = 6


@pytest.fixture
def op_db():
    import_torch()
    from tests.frontends.pytorch import op_db

    return op_db


@pytest.mark.parametrize("route", ["variform.compile", "torch.compile"])
def test_a_seeded_few_samples(op_db, route):
    names = random.Random(route).sample(sorted(op_db.operators()), SEEDED_OPERATORS)
    verdicts = {
        (name, label): verdict
        for name in names
        for label, verdict in op_db.judge(op_db.samples_of(name, 1), route).items()
    }
    assert {key: detail for key, (kind, detail) in verdicts.items() if kind == "wrong"} == {}
    assert sum(kind == "right" for kind, _ in verdicts.values()) >= SEEDED_OPERATORS


def test_the_judge_notices_wrong_values_and_strides(op_db):
    (sample,) = [each for each in op_db.samples_of("mm") if each.label == "torch.float32 0"]
    sample.prepare()
    (result,) = sample.expected
    assert not op_db.judge_values(sample, [result.clone()])
    assert op_db.judge_values(sample, [result * 1.001])
    assert op_db.judge_memory([result.T.contiguous().T], sample.given, [result], sample.given)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["variform.compile", "torch.compile"])
def test_every_sample(op_db, route, tmp_path):
    """This takes about an hour."""
    journal = tmp_path / "journal"
    command = [sys.executable, "-m", op_db.__name__, journal, "--route", route]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
