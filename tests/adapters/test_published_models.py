"""Published models, through each of the ways that cost one changed line."""

import numpy as np
import pytest

from tests.support.pytorch import import_torch

pytestmark = pytest.mark.slow

EMBEDDING_SCRIPT = """
import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

name = "Xenova/all-MiniLM-L6-v2"
tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
tokenizer.enable_padding()
options = ort.SessionOptions()
options.intra_op_num_threads = 2
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
session = ort.InferenceSession(
    hf_hub_download(name, "onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
)
encodings = tokenizer.encode_batch(["One changed line.", "The rest of the script stays as it is."])
fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
feed = {
    arg.name: np.array([getattr(each, fields[arg.name]) for each in encodings], np.int64)
    for arg in session.get_inputs()
}
states = session.run([session.get_outputs()[0].name], feed)[0]
totals = (states * feed["attention_mask"][..., None]).sum(axis=1)
embeddings = totals / np.linalg.norm(totals, axis=1, keepdims=True)
signature = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
"""


def test_an_embedding_script_with_its_import_changed():
    theirs, ours = {}, {}
    exec(EMBEDDING_SCRIPT, theirs)
    exec(EMBEDDING_SCRIPT.replace("import onnxruntime as", "import variform as"), ours)
    assert ours["signature"] == theirs["signature"]
    np.testing.assert_allclose(ours["embeddings"], theirs["embeddings"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("route", ["variform.compile", "torch.compile"])
@pytest.mark.parametrize("name", ["resnet18", "bert"])
def test_matches_eager_pytorch_as_the_batch_changes(name, route):
    torch = import_torch()
    from benchmarks import pytorch

    torch.manual_seed(0)
    make_module, make_inputs = pytorch.MODELS[name]
    module, example = make_module(), make_inputs(2)
    if route == "torch.compile":
        compiled = torch.compile(module, backend="variform")
        for tensor in example.values():
            torch._dynamo.mark_dynamic(tensor, 0)
    else:
        compiled = pytorch.ahead_of_time(module, example, {key: {0: "batch"} for key in example})
    with torch.no_grad():
        for inputs in (example, make_inputs(3)):
            error = pytorch.error_against(compiled(**inputs), module(**inputs))
            print(f"{name} through {route}: relative error {error:.1e}")
            assert error < pytorch.TOLERANCE
