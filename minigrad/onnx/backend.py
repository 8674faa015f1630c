"""minigrad as an `onnx.backend.base.Backend`, which is what ONNX's own tests run on. The module itself is one too."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from .. import ops
from .._base.errors import DeviceError
from ..autograd import no_grad
from ..nn import Module
from ._importer.model import load
from ._importer.weights import all_steps

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A loaded model that takes and gives NumPy arrays."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._outputs = base.namedtupledict("Outputs", module.output_names)

    def run(self, inputs: Any) -> tuple[Any, ...]:  # type: ignore[override]
        """The outputs, by position or name, for one array, a list of them or a dict."""
        module = self._module

        def tensor(array: Any) -> Any:
            return ops.tensor(np.asarray(array), device=module._device)

        with no_grad():
            if isinstance(inputs, Mapping):
                out = module(**{name: tensor(array) for name, array in inputs.items()})
            else:
                out = module(*map(tensor, inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._outputs(*[np.array(x.numpy(force=True)) for x in (out if isinstance(out, tuple) else [out])])


class Backend(base.Backend):
    """Devices are named as ONNX names them: "CPU", "CUDA" or "CUDA:1"."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """As `minigrad.onnx.load`, but a model with a `Bernoulli` or `Random` op is refused too.

        A backend's results are compared with those of others, and ONNX names no generator by which draws could agree.
        ONNX's test runner passes its tolerances as keywords, which mean nothing here.
        """
        module: Any = load(model, device=device.lower())
        used = {step.op for step in all_steps(module._plan._sealed_plan.graph)}
        if drawing := ", ".join(sorted(op for op in used if op.startswith(("Bernoulli", "Random")))):
            raise NotImplementedError(
                f"onnx.backend: the model draws random numbers ({drawing}), so no other backend could reproduce its "
                "outputs; run it with minigrad.onnx.load"
            )
        return BackendRep(module)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether we have the device, and all that the model needs."""
        try:
            cls.prepare(model, device)
        except (NotImplementedError, DeviceError):
            return False
        return True

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """One node's outputs, given an array for each input that it names. `opset_version` defaults to the newest."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", given, results), opset_imports=[opset])
        return cls.prepare(model, device).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has the device."""
        try:
            ops.empty(0, device=device.lower())
        except DeviceError:
            return False
        return True


prepare, is_compatible, supports_device = Backend.prepare, Backend.is_compatible, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
