# mlir-opt, which the tests of MLIR text compare against.
if ! command -v mlir-opt-22 >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends mlir-22-tools
fi
