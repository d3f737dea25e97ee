"""Running a pipeline: from what the user passes, to a call of machine code or of an interpreter."""
