"""From a program to machine code that can be called, by way of the caches."""
