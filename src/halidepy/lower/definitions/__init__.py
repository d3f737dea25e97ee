"""Step 1: rewrite the Funcs' definitions. There are no loops yet."""
