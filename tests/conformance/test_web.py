"""Node tests have the same outcomes in WebAssembly as on the CPU."""

import pytest

import variform
from tests.conformance.suite import node_cases, one_case_per_op
from tests.conformance.test_cpu import check
from tests.support import web
from variform import onnx_backend
from variform.adapters.forms import Loaded
from variform.compiler.targets import resolve_targets
from variform.format import Archive
from variform.model_form import Formed

SHARDS = 4


@pytest.fixture
def use_variant(monkeypatch):
    def use(name):
        (target,) = resolve_targets("web")
        alone = target._replace(variants=[each for each in target.variants if each.name == name])

        def load(model, device, form):
            module = variform.compile(Formed(model, form), targets=[alone])
            loaded = web.load(module, variant=name)
            # These stand in for `Model.run`'s own steps.
            loaded._ordered = lambda inputs: inputs
            loaded._call = lambda inputs, *_: loaded.run(inputs)
            return Loaded(loaded, Archive(module).manifest["metadata"])

        monkeypatch.setattr(onnx_backend, "_load", load)

    return use


@pytest.mark.parametrize("shard", range(SHARDS))
def test_one_case_of_each_op(shard, use_variant):
    use_variant(web.VARIANTS[shard % len(web.VARIANTS)])
    check(sorted(one_case_per_op(0.4))[shard::SHARDS])


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["web+relaxed-simd+atomics", "web"])
@pytest.mark.parametrize("shard", range(4 * SHARDS))
def test_every_case(shard, variant, use_variant):
    use_variant(variant)
    check(sorted(node_cases())[shard :: 4 * SHARDS])
