"""Switching the CPU's kernels off for a while, to get a reference that owes nothing to them."""

import contextlib
from unittest import mock

from minigrad.backends._cpu import CPU, elementwise, native


@contextlib.contextmanager
def numpy_alone():
    reals = set(native.REALS)
    native.REALS.clear()
    try:
        with (
            mock.patch.dict(elementwise.evaluators, clear=True),
            mock.patch.object(elementwise, "kernels", None),
            mock.patch.object(CPU, "plans_eager_work", False, create=True),
        ):
            yield
    finally:
        native.REALS.update(reals)
