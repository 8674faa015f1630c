"""Sparse tensors, sparse gradients and the older spellings of linear algebra, each against PyTorch's."""

import io

import pytest
import torch

import minigrad as mg

from ..support.helpers import assert_close, assert_equal, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_same(got, want):
    if not hasattr(want, "layout"):
        assert got == want
        return
    assert [str(x).split(".")[1] for x in (got.layout, got.dtype)] == [str(x)[6:] for x in (want.layout, want.dtype)]
    assert_close(got.to_dense(), want.to_dense(), 1e-9)


def evaluated(lib, expression):
    def made(*shape):
        return lib.tensor(noise(*shape), requires_grad=True)

    i, v, x, m = lib.tensor([[2, 0, 2, 2], [1, 0, 0, 1]]), made(4), made(2, 3), made(3, 3)
    names = {"lib": lib, "a": lib.sparse_coo_tensor(i, v, (3, 2)), "i": i, "v": v, "x": x, "m": m}
    found = eval(f"({expression})", names)
    found = list(found) if isinstance(found, tuple) else [found]
    if roots := [y.to_dense().sin().sum() for y in found if getattr(y, "requires_grad", False)]:
        found += lib.autograd.grad(sum(roots), [v, x, m], materialize_grads=True)
    return found


@pytest.mark.parametrize("expression", [
    "lib.spmm(a, x), lib.sparse.mm(a.t(), m), lib.mm(a.coalesce(), x), lib.sparse.addmm(m, a, x, alpha=2)",
    "a.detach().to_sparse_csr() @ x, x @ a.detach(), a.detach() @ x[:, 0]",
    "lib.nn.functional.linear(a.detach(), x.T, m[0])",
    "lib.sparse.FloatTensor(i, v.detach(), lib.Size([4, 4])), lib.sparse_coo_tensor(i.tolist(), [1, 2, 3, 4])",
    "a._indices(), a._values(), a._nnz(), a.is_coalesced(), a.is_sparse, a.size(1), a.sparse_dim(), a.dense_dim()",
    "a.coalesce().indices(), a.coalesce().values(), a.coalesce()._nnz(), a.transpose(0, 1).shape",
    "lib.sparse.sum(a), lib.sparse.sum(a, 1), lib.sparse.sum(a, [0, 1]), lib.sparse.sum(a, 0).values()",
    "2 * a, a / 3, -a + a * a.shape[0], a - x.T.to_sparse(), x.T + a.detach(), a.detach() * x.T.detach()",
    "lib.add(x.T, a.detach(), alpha=2), x.T.detach().clone().add_(a.detach(), alpha=-3), x.T.clone().sub_(a.detach())",
    "m.relu().to_sparse().indices(), m.relu().to_sparse(1).values(), a.detach().long()._values()",
    "(c := m.detach().relu().to_sparse_csr()).crow_indices(), c.col_indices(), c.values(), c.is_sparse, c.to_sparse()",
    "lib.sparse_csr_tensor([0, 1, 1, 4], [1, 0, 1, 2], v.detach()) @ m",
    "(b := a.detach().requires_grad_(), lib.sparse.mm(b, x).square().sum().backward(), b.grad)[1:]",
    "m.svd().S, m.svd().V.abs(), x.svd(compute_uv=False)[0], *x.T.qr(), x.pinverse(), m.matrix_power(3)",
    "*m.lu(), *lib.lu_unpack(*lib.lu(x)), x.T.lu_solve(*m.lu()), lib.matrix_exp(m), (m @ m.T).cholesky(True)",
    "x.T.triangular_solve(m, transpose=True)[0], lib.linalg.pinv(m + m.T, hermitian=True)",
    "lib.linalg.matrix_rank(m, rtol=lib.tensor(0.5).double()), *lib.linalg.lstsq(x.T, m, driver='gelsd')[::2]",
])  # fmt: skip
def test_expression(expression):
    for got, want in zip(evaluated(mg, expression), evaluated(torch, expression), strict=True):
        assert_same(got, want)


def train(lib, name, options, resume_at=None):
    def build():
        table = lib.nn.Embedding.from_pretrained(lib.tensor(noise(9, 3)), False, padding_idx=1, sparse=True)
        return table, getattr(lib.optim, name)(table.parameters(), lr=0.1, **options)

    table, optimizer = build()
    for step, ids in enumerate([[[0, 1], [4, 4]], [2], [4, 7, 0], [2, 2]]):
        if step == resume_at:
            lib.save([table.state_dict(), optimizer.state_dict()], file := io.BytesIO())
            table, optimizer = build()
            for holder, state in zip((table, optimizer), lib.load(io.BytesIO(file.getvalue()))):
                holder.load_state_dict(state)
        optimizer.zero_grad(set_to_none=step != 1)
        for _ in range(2):
            (table(lib.tensor(ids)).sin().sum() + table(lib.tensor([7])).square().sum() * step).backward()
        assert table.weight.grad.is_sparse
        optimizer.step()
    return table.weight


@pytest.mark.parametrize(("name", "options"), [
    ("SparseAdam", {"eps": 0.01}), ("SparseAdam", {"maximize": True}), ("SGD", {}), ("SGD", {"momentum": 0.9}),
    ("Adagrad", {"lr_decay": 0.1}),
])  # fmt: skip
def test_sparse_gradients_follow_pytorch_and_resume_exactly(name, options):
    weight = train(mg, name, options)
    assert_close(weight, train(torch, name, options), 1e-9)
    assert_equal(weight, train(mg, name, options, resume_at=2))
    assert_equal(weight[[1, 3, 8]], noise(9, 3)[[1, 3, 8]])


@pytest.mark.parametrize(("writer", "reader"), [(mg, torch), (torch, mg)])
def test_files_open_on_the_other_side(writer, reader):
    def made(lib):
        x = lib.tensor(noise(3, 4)).relu()
        return [x.to_sparse(), x.to_sparse().t(), x.to_sparse_csr(), x.to_sparse(1)]

    writer.save(made(writer), file := io.BytesIO())
    for got, want in zip(reader.load(io.BytesIO(file.getvalue())), made(reader), strict=True):
        assert got.layout == want.layout
        assert_equal(got.to_dense(), want.to_dense())


@pytest.mark.parametrize(("name", "args"), [("Bilinear", (400, 3, 5)), ("EmbeddingBag", (400, 9, 2.0))])
def test_layers_begin_and_print_alike(name, args):
    torch.manual_seed(0)
    ours, theirs = (getattr(lib.nn, name)(*args) for lib in (mg, torch))
    assert repr(ours) == repr(theirs)
    assert {k: x.shape for k, x in ours.state_dict().items()} == {k: x.shape for k, x in theirs.state_dict().items()}
    assert ours.weight.std().item() == pytest.approx(theirs.weight.std().item(), rel=0.05)
