"""Build the loop nest that the schedule describes. Its loops' ranges are only names so far."""
