"""Functions that users could have written themselves, from the operators and Funcs."""
