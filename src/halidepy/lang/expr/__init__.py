"""Types, expressions and reduction domains: what the right-hand side of a definition is made of."""
