"""Load all-MiniLM-L6-v2 from its ONNX file, and fine-tune it to tell praise from complaint.

    pip install onnx huggingface_hub tokenizers
    python examples/onnx_finetune.py                # downloads 90 MB once
    python examples/onnx_finetune.py --model path/to/folder --save tuned.safetensors
"""

import argparse
import itertools
import sys
from pathlib import Path

from tokenizers import Tokenizer

import minigrad as mg
from minigrad import nn, onnx, optim

FILES = "onnx/model.onnx", "tokenizer.json"
# The test sentences share neither a subject nor a verdict with the training ones.
SUBJECTS = ["The film", "Our hotel room", "This keyboard", "The soup", "Her lecture", "The ferry trip"], ["The book"]
COMPLAINTS = ["was dreadful", "let us down badly", "was not worth it", "made me angry"], ["was awful", "was a letdown"]
PRAISE = ["was superb", "made my day", "was not bad at all", "could not be better"], ["was lovely", "was a delight"]


class Classifier(nn.Module):
    """A new head on the mean of the encoder's token vectors."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(384, 2)

    def forward(self, ids: mg.Tensor, mask: mg.Tensor) -> mg.Tensor:
        tokens = self.encoder(input_ids=ids, attention_mask=mask, token_type_ids=mg.zeros_like(ids))
        return self.head((tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def sentences(tokenizer: Tokenizer, split: int, device: str) -> list[mg.Tensor]:
    """The token ids, masks and labels of every subject with every verdict."""
    verdicts = [(verdict, label) for label, group in enumerate([COMPLAINTS, PRAISE]) for verdict in group[split]]
    rows = list(itertools.product(SUBJECTS[split], verdicts))
    encoded = tokenizer.encode_batch([f"{subject} {verdict}." for subject, (verdict, _) in rows])
    columns = [row.ids for row in encoded], [row.attention_mask for row in encoded], [label for _, (_, label) in rows]
    return [mg.tensor(column, device=device) for column in columns]


def find(model: str) -> list[str]:
    if Path(model).is_dir():
        return [str(Path(model, name).resolve(strict=True)) for name in FILES]
    from huggingface_hub import hf_hub_download

    return [hf_hub_download(model, name) for name in FILES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help=f"a hub name, or a folder with {FILES}")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--save", help="a file for the tuned weights")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    mg.manual_seed(0)
    try:
        graph, vocabulary = find(args.model)
        model = Classifier(onnx.load(graph)).to(args.device)
    except (OSError, ValueError, NotImplementedError, mg.DeviceError) as error:
        sys.exit(f"error: {error}")
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding()
    training, test = (sentences(tokenizer, split, args.device) for split in (0, 1))

    @mg.no_grad()
    def report(when: str) -> None:
        for name, (ids, mask, labels) in ("training", training), ("test", test):
            scores = model(ids, mask)
            right = (scores.argmax(1) == labels).sum().item()
            loss = nn.functional.cross_entropy(scores, labels).item()
            print(f"{when:6} {name:8} {right:2} of {len(labels):2} right, loss {loss:.4f}")

    report("before")
    optimizer = optim.AdamW([{"params": model.encoder.parameters(), "lr": 1e-4}, {"params": model.head.parameters()}])
    for _ in range(args.steps):
        batch = mg.randperm(len(training[0]), device=args.device)[:16]
        ids, mask, labels = (column[batch] for column in training)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(ids, mask), labels).backward()
        optimizer.step()
    report("after")
    if args.save:
        mg.save(model.state_dict(), args.save)


if __name__ == "__main__":
    main()
