"""Step 3: work out those ranges, and check that the arguments cover them."""
