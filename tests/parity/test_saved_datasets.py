"""Datasets in checkpoints, which each library reads from the other."""

import pytest
import torch

import minigrad as mg


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("writer, reader", [(mg, mg), (torch, mg), (mg, torch)])
def test_datasets_come_back(writer, reader, tmp_path):
    data = writer.utils.data
    whole = data.TensorDataset(writer.arange(3), writer.arange(3) * 0.5)
    writer.save(data.Subset(whole + whole, [5, 1]), tmp_path / "data.pt")
    loaded = reader.load(tmp_path / "data.pt", weights_only=False)
    assert type(loaded) is reader.utils.data.Subset
    assert [[x.item() for x in sample] for sample in loaded] == [[2, 1], [1, 0.5]]
