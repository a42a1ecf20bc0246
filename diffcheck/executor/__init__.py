"""The real executor: it calls a kernel in its worker, and has the result judged."""
