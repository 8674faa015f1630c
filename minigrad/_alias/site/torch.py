"""What `import torch` finds in a Python that has inherited this folder on its path. It gives way to minigrad."""

from minigrad import _alias

_alias.take_name(__name__)
