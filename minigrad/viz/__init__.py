"""Pictures of recorded graphs, and tables of models. Drawing needs the `viz` extra."""

from ._drawing import Drawing, graph
from ._summary import summary

__all__ = ["Drawing", "graph", "summary"]
