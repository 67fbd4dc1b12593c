"""ONNX Runtime's own operators, as its optimizer and its quantizers leave them in models.

Its CPU kernels are their specification. `declarations` lists what each takes, and each lowering
states its attributes' defaults.
"""
