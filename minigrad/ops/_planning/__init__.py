"""Turns ops into programs that replay: for `compile`, and unasked for work that runs none of the user's Python."""
