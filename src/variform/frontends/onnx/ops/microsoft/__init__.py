"""ONNX Runtime's own operators, as its optimizer and its quantizers leave them in models.

They have no schemas here, so each lowering states its attributes' defaults.
"""
