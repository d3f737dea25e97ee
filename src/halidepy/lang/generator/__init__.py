"""Generators: pipelines written as classes, and their command line."""
