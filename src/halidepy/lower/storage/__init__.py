"""Step 4: decide how much of each Func is kept, where, and for how long."""
