"""Host programs as machine code. It follows the table in `host_ops`, as the interpreter does."""
