"""The real torchvision, as an oracle.

PyPI's wheel is built for the CUDA build of PyTorch, so beside the CPU build its compiled ops do not load, and its
import then fails on two of their names. Declaring those lets the rest load, which is Python over PyTorch and Pillow.
"""

import functools
import importlib
import sys


@functools.cache
def real_torchvision():
    import torch

    try:
        return importlib.import_module("torchvision")
    except RuntimeError as error:
        if "torchvision::nms does not exist" not in str(error):
            raise
    for name in "nms", "qnms":
        torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    for name in [name for name in sys.modules if name.startswith("torchvision.")]:  # half imported
        del sys.modules[name]
    return importlib.import_module("torchvision")
