"""Ops that work element by element. `elementwise` has the class that their primitives share."""
