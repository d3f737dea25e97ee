"""Turn loops into vectors, and choose the operations that processors do well."""
