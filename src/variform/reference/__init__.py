"""A NumPy interpreter for IR on tensors. It folds constants, and checks what passes do."""

from variform.reference.interpreter import evaluate_op, run_function

__all__ = ["evaluate_op", "run_function"]
