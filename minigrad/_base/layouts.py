"""How a tensor's elements are stored: all of them, or only those that are not zero."""

from .lacking import package_name


class layout:
    """`strided` for a dense tensor, and `sparse_coo` or `sparse_csr` for a sparse one."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"{package_name()}.{self._name}"

    def __reduce__(self) -> str:
        return self._name


strided = layout("strided")
sparse_coo = layout("sparse_coo")
sparse_csr = layout("sparse_csr")
