"""Step 5: cut loops into parts, and write them out."""
