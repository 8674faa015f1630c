"""The parts of PyTorch that minigrad does not have, and what to do instead."""

from __future__ import annotations

import sys

_ADVICE = {
    "fx export package _functorch": "use minigrad.compile for speed, or minigrad.onnx.export for a graph",
    "ao quantization nn.quantized nn.intrinsic nn.qat": "use minigrad.quant",
    "nn.utils.fusion cuda.CUDAGraph cuda.graph cuda.make_graphed_callables": "use minigrad.compile",
    "nn.utils.prune": "multiply the weight by a mask, with nn.utils.parametrize",
    "onnx": "it comes with `pip install onnx`",
    "nested masked": "pad the tensors and pass a mask",
    "library utils.cpp_extension": "write the op as an autograd.Function",
    "nn.attention.flex_attention": "use nn.functional.scaled_dot_product_attention with attn_mask",
    "autograd.forward_ad": "use minigrad.func.jvp",
    "autograd.graph": "use utils.checkpoint to save memory, or a tensor's register_hook",
    "distributed distributed._functional_collectives": "use distributed.all_reduce and its kin, which have no gradient",
    "distributed.fsdp distributed._composable distributed.tensor distributed.rpc distributed.pipelining "
    "distributed._tensor distributed.optim distributed.checkpoint distributed.device_mesh distributed.algorithms "
    "cuda.comm nn.parallel.comm nn.parallel.parallel_apply nn.parallel.replicate nn.parallel.scatter_gather": (
        "use nn.parallel.DistributedDataParallel"
    ),
    "distributed.run distributed.launch distributed.elastic": "start the job with mpiexec",
    "utils.dlpack": "use minigrad.from_dlpack, and give other libraries the tensor itself",
    "overrides": "a subclass of Tensor cannot intercept ops; wrap the tensor, or use a module's hooks",
    "utils.mobile_optimizer": "use minigrad.onnx.export",
    "cuda.nvtx cuda.profiler utils.benchmark utils.flop_counter utils.bottleneck": "use minigrad.profile",
    "torchvision.datasets": "write a Dataset over its files, or use ImageFolder",
    "torchvision.datasets.utils": "use hub.download_url_to_file and shutil.unpack_archive",
    "torchvision.models torchvision.models.inception": "use a ResNet or a VGG, or onnx.load",
    "torchvision.ops torchvision.models.detection torchvision.models.segmentation torchvision.models.video "
    "torchvision.models.feature_extraction torchvision.tv_tensors": "use the real PyTorch for this part",
}


def advice(path: str) -> str | None:
    """What to use for a module of PyTorch's that we lack, given by a path such as "nn.quantized"."""
    return next((text for paths, text in _ADVICE.items() if path in paths.split()), None)


def package_name() -> str:
    """What the program calls us: "torch" under the alias. Programs compare `str(dtype)` and `x.type()` with text."""
    return "torch" if sys.modules.get("torch") is sys.modules["minigrad"] else "minigrad"
