# Two packages that are built on ONNX Runtime, to run with Variform in its place.
for name in magika silero-vad; do
    [ -d "$VARIFORM_TOOLS/applications/$name" ] ||
        python -m pip install -q --disable-pip-version-check --no-deps \
            --target "$VARIFORM_TOOLS/applications/$name" -r "tests/onnxruntime/applications/$name.txt"
done
