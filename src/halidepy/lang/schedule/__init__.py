"""The directives. Each checks that it is legal, and replaces one record of `ir/schedule.py` with another."""
