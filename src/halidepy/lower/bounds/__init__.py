"""Work out those ranges, and check that the arguments cover them."""
