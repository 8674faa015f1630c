"""Real files from the Hugging Face hub: all-MiniLM-L6-v2, in float32 and quantized."""

import numpy as np
import pytest

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
hub = pytest.importorskip("huggingface_hub")
tokenizers = pytest.importorskip("tokenizers")

import minigrad as mg  # noqa: E402
import minigrad.onnx  # noqa: E402
from minigrad._core.dispatch_modes import DispatchMode  # noqa: E402

from ..support.examples import last_number  # noqa: E402
from ..support.helpers import assert_close, host  # noqa: E402

TEXTS = ["A cat sat on the mat.", "Gradients flow backwards through the graph, one node at a time.", "Hello"]


def both(name):
    """Our model and its inputs, the mask, and onnxruntime's output."""
    path, vocabulary = (hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f) for f in (f"onnx/{name}", "tokenizer.json"))
    tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding()
    ids, mask = np.array([(row.ids, row.attention_mask) for row in tokenizer.encode_batch(TEXTS)]).swapaxes(0, 1).copy()
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (want,) = onnxruntime.InferenceSession(path).run(None, inputs)
    return mg.onnx.load(path).requires_grad_(False), {key: mg.tensor(x) for key, x in inputs.items()}, mask, want


def test_the_float_model_matches_onnxruntime():
    model, inputs, _, want = both("model.onnx")
    assert_close(model(**inputs), want, 1e-4)
    assert_close(model(*[x[2:, :3] for x in inputs.values()]), want[2:, :3], 1e-4)
    assert sum(p.numel() for p in model.parameters()) == 22_565_376


def test_the_quantized_model_runs_on_integer_products_and_keeps_its_scales():
    model, inputs, mask, want = both("model_quantized.onnx")
    products = []

    class Products(DispatchMode):
        def op(self, proceed, op, inputs):
            products.extend([(inputs[0].dtype, inputs[1].dtype)] if op.name == "matmul" else [])
            return proceed()

    with Products():
        got = host(model(**inputs))
    ours, theirs = ((tokens * mask[..., None]).sum(1) for tokens in (got, want))
    assert min((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)) >= 0.99
    assert products.count((mg.uint8, mg.int8)) == 36
    assert [name for name, _ in model.named_parameters() if not name.endswith(("bias", "LayerNorm.weight"))] == []


def test_the_example_fine_tunes_the_encoder(run_example):
    before, _, after, _ = map(last_number, run_example("onnx_finetune", "--steps", 6, "--save", "tuned.safetensors"))
    assert after < 0.8 * before
    name, tuned = "embeddings.LayerNorm.bias", mg.load("tuned.safetensors")
    assert not np.array_equal(host(tuned[f"encoder.{name}"]), host(both("model.onnx")[0].get_parameter(name)))
