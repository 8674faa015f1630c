"""What a script is told when it needs a package that is absent, or a call that cannot be compiled."""

import importlib
import importlib.util
import sys

import pytest

import minigrad as mg
from minigrad.nn.utils.rnn import pack_padded_sequence


@pytest.mark.parametrize("module, packages", [("vision", "pillow"), ("utils.tensorboard", "tensorboardX pillow")])
def test_a_missing_extra_names_a_command_that_works_outside_a_checkout(module, packages, monkeypatch):
    monkeypatch.delitem(sys.modules, f"minigrad.{module}", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {packages}$"):
        importlib.import_module(f"minigrad.{module}")


def test_compile_blames_the_call_that_the_script_made():
    packed = mg.compile(lambda x, lengths: pack_padded_sequence(x, lengths).data)
    with pytest.warns(UserWarning, match="because pack_padded_sequence cannot be traced"):
        for _ in range(3):
            assert packed(mg.ones(2, 2), mg.tensor([2, 1])).tolist() == [1, 1, 1]
