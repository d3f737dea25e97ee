"""Buffer, one idea to a file: its memory, its views, its copy on a device, and what other libraries see of it."""
