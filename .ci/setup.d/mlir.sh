# mlir-opt, which the tests of MLIR text compare against.
if ! command -v mlir-opt-22 >/dev/null; then
    apt_get install mlir-22-tools
fi
