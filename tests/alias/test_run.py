"""`python -m minigrad run` and `as_torch`."""

import sys

import pytest

from ..support.children import python, run_as_torch

SELF_PORTRAIT = """
import sys, traceback
print(__name__, __file__, sys.argv, sys.path[0], sys.flags, sys.modules["__main__"].__dict__ is globals())
print(sys.stdout.write_through, sys.stdin.read(), "numpy" in sys.modules)
traceback.print_stack()
"""


@pytest.mark.parametrize(
    ("options", "program", "ending"),
    [
        (["-u"], ["app/main.py", "-m", "--help", "a b"], "1 / 0"),
        ([], ["-m", "app.main", "run"], "sys.exit(3)"),
        pytest.param(
            [], ["app/main.py"], "raise KeyboardInterrupt",
            marks=pytest.mark.skipif(sys.platform == "win32", reason="Windows has no death by a signal"),
        ),
        ([], ["absent.py"], ""),
    ],
)  # fmt: skip
def test_a_program_starts_and_ends_as_under_plain_python(tmp_path, options, program, ending):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(SELF_PORTRAIT + ending)
    plain = python(tmp_path, *options, *program, input="typed")
    ours = python(tmp_path, *options, "-m", "minigrad", "run", *program, input="typed")
    assert plain.returncode != 0
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_a_wrong_command_gets_the_usage(tmp_path):
    done = python(tmp_path, "-m", "minigrad", "run")
    assert done.returncode == 2 and "run script.py" in done.stderr


def test_every_name_is_our_own_module(tmp_path):
    run_as_torch(tmp_path, """
        import importlib.metadata, importlib.util, io, pickle, sys
        assert importlib.util.find_spec("torch") and importlib.metadata.version("torch") == "2.13.0"

        import torchvision.transforms.functional as TF
        import torch.nn.functional as F, torch.backends.cudnn as cudnn, torch._dynamo, torch._inductor.config
        import torch, torchvision, minigrad as mg
        from torch.cuda.amp.grad_scaler import GradScaler
        from torch.autograd.gradcheck import gradcheck
        from torch.multiprocessing.spawn import spawn
        from torch.nn.modules.utils import _pair
        from torch.optim.adam import Adam
        from torch.utils._pytree import tree_map
        from torch.utils.data._utils.collate import default_collate

        assert torch is mg and torchvision is mg.vision and F is mg.nn.functional and cudnn is mg.backends.cudnn
        assert TF is mg.vision.transforms.functional and Adam is mg.optim.Adam and F.__spec__.name == F.__name__
        assert __import__("multiprocessing").connection and __import__("urllib").request
        assert gradcheck is torch.autograd.gradcheck and spawn is torch.multiprocessing.spawn
        files = {id(m): m.__file__ for m in list(sys.modules.values()) if "minigrad" in str(vars(m).get("__file__"))}
        assert len(set(files.values())) == len(files) > 50
        assert importlib.util.find_spec("torch.nn").origin == mg.nn.__file__
        assert importlib.util.find_spec("torch.nothing") is None
        assert importlib.metadata.version("torchvision") == torchvision.__version__

        assert torch.__version__ == "2.13.0" and torch.version.minigrad != "2.13.0"
        x = torch.ones(2)
        assert (str(x.dtype), x.type(), str(x.shape)) == ("torch.float32", "torch.FloatTensor", "torch.Size([2])")
        assert tree_map(lambda a, b: a + b, {"a": [1, 2]}, {"a": [3, 4]}) == {"a": [4, 6]}

        class Net(torch.nn.Sequential):
            pass

        torch.save([Net(torch.nn.Linear(2, 1)), torch.__version__], file := io.BytesIO())
        net, version = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        assert type(net) is Net and version == "2.13.0" and pickle.loads(pickle.dumps(net))(x).equal(net(x))

        from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
        assert not isinstance(net, FSDP)
        for use, words in [
            (lambda: FSDP(net), ["FullyShardedDataParallel", "DistributedDataParallel"]),
            (lambda: torch.fx.symbolic_trace(net), ["torch.fx.symbolic_trace", "onnx.export"]),
            (lambda: __import__("torch.ao"), ["torch.ao", "minigrad.quant"]),
        ]:
            try:
                use()
            except (NotImplementedError, ModuleNotFoundError) as error:
                assert all(word in str(error) for word in words), error
            else:
                sys.exit(f"no error for {words}")
    """)  # fmt: skip


def test_workers_get_the_alias_and_share_what_was_shared(tmp_path):
    printed = run_as_torch(tmp_path, """
        import torch, torch.multiprocessing as mp

        def work(rank, weight, row, private):
            assert torch.__name__ == "minigrad" and type(weight) is torch.nn.Parameter and weight.is_shared()
            weight.data[0] += 1
            row += 10
            private += 1

        if __name__ == "__main__":
            weight, private = torch.nn.Parameter(torch.zeros(2, 2)).share_memory_(), torch.zeros(())
            methods = mp.get_all_start_methods()
            for method in methods:
                mp.start_processes(work, (weight, weight.detach()[1, 1:], private), start_method=method)
            print((weight / len(methods)).tolist(), private.item())
    """)  # fmt: skip
    assert printed == "[[1.0, 1.0], [0.0, 10.0]] 0.0\n"


def test_only_as_torch_takes_the_name_and_only_if_it_is_free(tmp_path):
    source = """if True:
        import subprocess, sys, types, minigrad
        assert "torch" not in sys.modules and not minigrad.__version__.startswith("2.13")
        sys.modules["torch"] = types.ModuleType("torch")
        try:
            minigrad.as_torch()
        except RuntimeError as error:
            print(error, flush=True)
        del sys.modules["torch"]
        minigrad.as_torch(), minigrad.as_torch()
        import torch.nn
        assert torch is minigrad
        subprocess.run([sys.executable, "-c", "import torch; print(torch.__name__)"])
    """
    done = python(tmp_path, "-c", source)
    refusal, child = done.stdout.splitlines()
    assert "already imported; restart" in refusal and child == "minigrad" and not done.stderr
