"""The examples at the end of each --help."""

EXAMPLES = {
    "": """
        variform compile model.onnx -o model.vfm
        variform run model.vfm --input x=cat.npy --output out.npz
        variform bench model.vfm --report report.html""",
    "compile": """
        variform compile model.onnx -o model.vfm
        variform compile model.onnx --target host --shape x=1x3x224x224
        variform compile hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
        variform compile model.pt2
        variform compile hf://HuggingFaceTB/SmolLM2-135M-Instruct --precision int4 -o smol.vfm
        variform compile encoder.onnx decoder.onnx --state auto -o both.vfm""",
    "chat": """
        variform chat smol.vfm
        variform chat smol.vfm --system "Answer in one sentence." --temperature 0""",
    "run": """
        variform run model.vfm --input x=cat.npy --output out.npz
        variform run model.vfm --input inputs.safetensors --device vulkan
        variform run model.vfm -i input_0.pb -i input_1.pb --json""",
    "inspect": """
        variform inspect model.vfm
        variform inspect model.vfm --json""",
    "devices": """
        variform devices
        variform devices --json""",
    "verify": """
        variform verify model.vfm --against model.onnx
        variform verify model.vfm --against model.onnx --input inputs.npz""",
    "bench": """
        variform bench model.vfm --shape input_ids=8x128 --threads 2
        variform bench model.vfm --profile
        variform bench model.vfm --report report.html --trace trace.json""",
    "tune": """
        variform tune model.onnx --budget 2m --db model.db
        variform tune model.onnx --input samples.npz --max-error 0.02 --report errors.html
        variform compile model.onnx --tuning model.db""",
    "schedule": """
        variform schedule model.onnx > mine.mlir
        variform compile model.onnx --schedule mine.mlir""",
    "merge": """
        variform merge laptop.db server.db --into all.db""",
    "loader": """
        variform loader c third_party/variform""",
}


def epilog(command: str) -> str:
    """Click doesn't rewrap a paragraph that starts with a backspace."""
    lines = EXAMPLES[command].strip().splitlines()
    return "\b\nExamples:" + "".join(f"\n  {line.strip()}" for line in lines)
