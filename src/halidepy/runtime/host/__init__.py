"""What running code needs of the host: threads, scratch memory, and a way to send messages to Python."""
