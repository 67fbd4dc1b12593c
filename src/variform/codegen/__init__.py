"""Ways out: kernels become machine code."""
