"""The sampler and the signatures of data-parallel training against PyTorch's."""

import inspect
import itertools
import operator

import pytest
import torch

import minigrad as mg


def test_the_sampler_deals_as_pytorchs_does():
    for count, ranks, drop_last in itertools.product(range(1, 10), range(1, 6), [False, True]):
        for rank in range(ranks):
            ours, theirs = (
                library.utils.data.DistributedSampler(range(count), ranks, rank, shuffle=False, drop_last=drop_last)
                for library in (mg, torch)
            )
            assert (list(ours), len(ours), ours.total_size) == (list(theirs), len(theirs), theirs.total_size)


@pytest.mark.parametrize(
    "path",
    [
        *(f"distributed.{name}" for name in mg.distributed.__all__ if name.islower()),
        "nn.parallel.DistributedDataParallel", "utils.data.distributed.DistributedSampler",
    ],
)  # fmt: skip
def test_arguments_have_pytorchs_names_and_places(path):
    ours, theirs = (inspect.signature(operator.attrgetter(path)(library)).parameters for library in (mg, torch))
    positional = [name for name, parameter in ours.items() if parameter.kind is not parameter.KEYWORD_ONLY]
    assert positional == list(theirs)[: len(positional)] and ours.keys() <= theirs.keys()
