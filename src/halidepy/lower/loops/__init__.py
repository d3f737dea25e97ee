"""Cut loops into parts, and write them out."""
