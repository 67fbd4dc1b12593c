"""From a kernel of loops and vectors to the spirv dialect."""
