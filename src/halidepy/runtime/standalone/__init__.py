"""The runtime that is linked into a program without Python, and the files that carry code there."""
