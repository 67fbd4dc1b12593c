# PyTorch, for the tests of both ways in from it. Its operator samples import expecttest.
# Most of its files are never imported, so compiling them all is wasted time.
python -m pip install -q --no-compile --disable-pip-version-check \
    torch==2.13.0 onnxscript expecttest 'transformers>=5'
