"""Resuming from dumps."""

import re

import numpy as np
import pytest

import variform
from variform.compiler import PHASES

WEIGHTS = np.arange(600, dtype=np.float32) / 8
SCALE = f"""
func.func @main(%x: tensor<600xf32>) -> tensor<600xf32> {{
  %w = arith.constant dense<{WEIGHTS.tolist()}> : tensor<600xf32>
  %y = arith.mulf %x, %w : tensor<600xf32>
  return %y : tensor<600xf32>
}}"""
TARGETS = "x86-64-v3,x86-64-v2"


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    (folder / "scale.mlir").write_text(SCALE)
    variform.compile(folder / "scale.mlir", targets=TARGETS, dump_dir=folder)
    return {phase: next(folder.glob(f"?-{phase}.mlir")) for phase in PHASES}


def resumed(path, phase):
    model = variform.load(variform.compile(path, targets=TARGETS, compile_from=phase))
    np.testing.assert_array_equal(model(WEIGHTS), WEIGHTS * WEIGHTS)
    return model


@pytest.mark.parametrize("phase", PHASES)
def test_resuming_finds_the_weights_beside_the_dump(dumps, phase):
    assert "dense_resource" in dumps[phase].read_text()
    resumed(dumps[phase], phase)


@pytest.mark.parametrize(("answer", "variant"), [("true", "x86-64-v3"), ("false", "x86-64-v2")])
def test_a_hand_written_condition_chooses_the_variant(dumps, answer, variant):
    condition = f"""
    func.func private @both(%a: i1, %b: i1) -> i1 {{
      %0 = arith.andi %a, %b : i1
      return %0 : i1
    }}
    hal.executable.condition(%device: !hal.device) -> i1 {{
      %known, %has = hal.device.query<%device : !hal.device>
        key("hal.cpu" :: "avx2") : i1, i1 = false
      %wanted = arith.constant {answer}
      %0 = func.call @both(%has, %wanted) : (i1, i1) -> i1
      hal.return %0 : i1
    }}"""
    before, name, rest = dumps["hal"].read_text().partition('variant @"x86-64-v3"')
    rest = re.sub(r"(?s)hal.executable.condition.*?hal.return.*?}", condition, rest, count=1)
    (edited := dumps["hal"].with_name(f"{answer}.mlir")).write_text(before + name + rest)
    assert resumed(edited, "hal").variant == variant


def test_the_wrong_phase_is_refused(dumps):
    with pytest.raises(variform.CompileError, match="was written before the dispatch phase"):
        resumed(dumps["optimize"], "hal")
    with pytest.raises(variform.CompileError, match="a model's module holds only functions"):
        resumed(dumps["hal"], None)
