"""Spellings that public scripts and libraries use."""

import numpy as np
import pytest

import minigrad as mg

from ..support.children import run_as_torch


def test_add_and_sub_take_a_factor_before_the_operand():
    a, b = mg.tensor([1.0, 2.0]), mg.tensor([10.0, 20.0])
    assert mg.add(a, 2, b).tolist() == mg.add(input=a, other=b, alpha=2).tolist() == [21, 42]
    assert mg.sub(a, 2, b, out=a) is a and a.tolist() == [-19, -38]


def test_a_product_with_an_array_is_a_tensor_and_never_drops_a_gradient():
    product = mg.tensor([[1.0, 2.0]]) @ np.array([[3.0], [4.0]])
    assert isinstance(product, mg.Tensor) and product.dtype is mg.float64 and product.tolist() == [[11]]
    with pytest.raises(RuntimeError, match="detach"):
        mg.ones(2, requires_grad=True) @ np.ones(2)


def test_a_script_gets_its_own_classes_back_and_libraries_their_names(tmp_path):
    run_as_torch(tmp_path, """
        import importlib.util, subprocess, warnings, torch
        from torch.serialization import Placeholder

        class Words:
            def __init__(self):
                self.counts = torch.ones(2)

        class Closing:
            def __del__(self):
                pass

        class Borrowed(subprocess.CompletedProcess):
            pass

        torch.save([Words(), Closing(), Borrowed("a", 0)], "saved.pt")
        Words.__init__ = None
        warnings.simplefilter("ignore")
        words, *others = torch.load("saved.pt", weights_only=False)
        assert type(words) is Words and words.counts.tolist() == [1, 1]
        assert all(isinstance(x, Placeholder) for x in others + torch.load("saved.pt"))

        from torch.distributed._tensor.experimental import implicit_replication
        from torch.utils.data.dataloader import _collate_fn_t
        unimported = torch.distributed.fsdp.FSDPModule
        for use in implicit_replication, _collate_fn_t, unimported:
            try:
                use()
            except NotImplementedError as error:
                assert "minigrad" in str(error) and "None" not in str(error), error
            else:
                raise SystemExit(f"no error for {use}")
        assert importlib.util.find_spec("torch._dynamo.nothing") is None
    """)  # fmt: skip
