# PyTorch, for the tests of both ways in from it.
python -m pip install -q --disable-pip-version-check torch==2.13.0 onnxscript
