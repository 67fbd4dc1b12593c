"""Reading MLIR text as a model."""
