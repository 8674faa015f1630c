"""Ops that rearrange elements: views, and composites of them."""
