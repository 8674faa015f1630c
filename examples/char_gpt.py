"""Train a small GPT on the characters of a text file, then sample from it.

python examples/char_gpt.py book.txt --steps 1000
python examples/char_gpt.py book.txt --steps 2000 --resume --prompt "In the beginning"
"""

import argparse
import hashlib
import sys
import unicodedata
from pathlib import Path

from tqdm import trange

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

# A resumed run takes these from its checkpoint.
SETTINGS = {"context": 64, "width": 128, "layers": 3, "heads": 4, "batch": 32, "lr": 3e-3, "dropout": 0.0}


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.qkv, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        hidden = 4 * width
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        batch, length, width = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.dropout(self.mix(attended.transpose(1, 2).reshape(batch, length, width)))
        return x + self.dropout(self.mlp(x))


class GPT(nn.Module):
    def __init__(self, symbols: int, settings: dict) -> None:
        super().__init__()
        self.context, width = settings["context"], settings["width"]
        self.tokens, self.places = nn.Embedding(symbols, width), nn.Embedding(self.context, width)
        blocks = [Block(width, settings["heads"], settings["dropout"]) for _ in range(settings["layers"])]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, symbols))

    def forward(self, tokens: mg.Tensor) -> mg.Tensor:
        return self.body(self.tokens(tokens) + self.places.weight[: tokens.shape[1]])


def loss_on(model: GPT, windows: mg.Tensor) -> mg.Tensor:
    """How badly the model predicts each character of the windows from those before it."""
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def windows_at(data: mg.Tensor, starts: mg.Tensor, context: int) -> mg.Tensor:
    return data[starts[:, None] + mg.arange(context + 1, device=data.device)]


@mg.no_grad()
def validate(model: GPT, data: mg.Tensor) -> float:
    """The mean loss over 256 evenly spaced windows."""
    model.eval()
    starts = mg.arange(256, device=data.device) * (len(data) - model.context) // 256
    return sum(loss_on(model, windows_at(data, part, model.context)).item() for part in starts.chunk(8)) / 8


def make_optimizer(model: GPT, lr: float) -> tuple[optim.AdamW, optim.lr_scheduler.LambdaLR]:
    """The rate warms up and then decays with no end in sight, so that a finished run can be extended."""
    optimizer = optim.AdamW(model.parameters(), lr=lr, betas=(0.9, 0.99))
    return optimizer, optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 50, 1000 / (950 + step)))


def train_step(model: GPT, optimizer: optim.AdamW, windows: mg.Tensor) -> None:
    model.train()
    optimizer.zero_grad()
    loss_on(model, windows).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


@mg.no_grad()
def sample(model: GPT, tokens: mg.Tensor, length: int, temperature: float) -> list[int]:
    model.eval()
    for _ in range(length):
        logits = model(tokens[None, -model.context :])[0, -1]
        tokens = mg.cat([tokens, mg.multinomial((logits / temperature).softmax(-1), 1)])
    return tokens.tolist()


def read_text(path: Path, encoding: str) -> str:
    """The text, with any kind of line end as a newline, accents composed, and no byte-order mark."""
    try:
        text = path.read_text(encoding)
        if "\0" in text:  # UTF-16 can be valid UTF-8 as well
            raise UnicodeError("it has NUL characters")
    except UnicodeError as error:
        sys.exit(f"{path} is not {encoding} text ({error}); name its encoding, as in --encoding cp1252 or utf-16")
    except (OSError, LookupError) as error:
        sys.exit(f"cannot read {path}: {error}")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--encoding", default="utf-8", help="of the text; by default UTF-8, with or without a BOM")
    parser.add_argument("--steps", type=int, default=1000, help="in all, counting those before a resume")
    parser.add_argument("--checkpoint", type=Path, default=Path("char_gpt.safetensors"))
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    parser.add_argument("--every", type=int, default=100, help="steps between validations and checkpoints")
    parser.add_argument("--prompt", help="how the sample begins; by default as the text does")
    parser.add_argument("--length", type=int, default=400, help="characters to sample")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--compile", action="store_true", help="faster, but a resume can change the last bits")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    for name, default in SETTINGS.items():
        parser.add_argument(f"--{name}", type=type(default), help=f"default {default}")
    args = parser.parse_args()
    for name in "every", "temperature", "context", "width", "heads", "batch":
        if getattr(args, name) is not None and getattr(args, name) <= 0:
            parser.error(f"--{name} must be above 0")
    if not args.checkpoint.parent.is_dir():
        parser.error(f"there is no folder {args.checkpoint.parent} for the checkpoint")
    if args.resume and not args.checkpoint.exists():
        parser.error(f"there is no {args.checkpoint} to resume from")
    if args.checkpoint.exists() and not args.resume:
        parser.error(f"{args.checkpoint} exists; pass --resume, delete it, or name another --checkpoint")
    return args


def main() -> None:
    args = parse_arguments()
    text = read_text(args.text, args.encoding)
    digest = hashlib.sha256(text.encode()).hexdigest()
    saved = mg.load(args.checkpoint, map_location="cpu") if args.resume else None
    if args.resume and not (isinstance(saved, dict) and {"settings", "text"} <= saved.keys()):
        sys.exit(f"{args.checkpoint} is not a checkpoint of this program")
    asked = {name: getattr(args, name) for name in SETTINGS if getattr(args, name) is not None}
    settings = (saved["settings"] if saved else SETTINGS) | asked
    if saved and (saved["text"], saved["settings"]) != (digest, settings):
        sys.exit(f"{args.checkpoint} was trained on another text, or with other settings: {saved['settings']}")
    if settings["width"] % settings["heads"]:
        sys.exit("--width must be a multiple of --heads")
    if len(text) // 10 <= settings["context"]:
        sys.exit(f"{args.text} has only {len(text)} characters; its last tenth must be longer than --context")

    alphabet = sorted(set(text))
    code = {character: index for index, character in enumerate(alphabet)}
    prompt = unicodedata.normalize("NFC", args.prompt or text[0])
    if unknown := set(prompt) - code.keys():
        sys.exit(f"the prompt has characters that the text lacks: {sorted(unknown)}")
    data = mg.tensor([code[character] for character in text], device=args.device)
    training, validation = data[: -(len(data) // 10)], data[-(len(data) // 10) :]
    print(f"{len(text)} characters, {len(alphabet)} different")

    mg.manual_seed(args.seed)
    model = GPT(len(alphabet), settings).to(args.device)
    optimizer, scheduler = make_optimizer(model, settings["lr"])
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    if saved:
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        mg.set_rng_state(saved["random"])

    update = mg.compile(train_step, disable=not args.compile)
    progress = trange(saved["step"] + 1 if saved else 1, args.steps + 1, unit="step")
    for step in progress:
        starts = mg.randint(len(training) - model.context, (settings["batch"],), device=args.device)
        update(model, optimizer, windows_at(training, starts, model.context))
        scheduler.step()
        if step % args.every == 0 or step == args.steps:
            progress.write(f"step {step}: validation loss {validate(model, validation):.4f}")
            state = {"step": step, "settings": settings, "text": digest, "random": mg.get_rng_state()}
            mg.save(state | {name: part.state_dict() for name, part in parts.items()}, args.checkpoint)

    tokens = mg.tensor([code[character] for character in prompt], device=args.device)
    print("".join(alphabet[token] for token in sample(model, tokens, args.length, args.temperature)))


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack some of the characters
    main()
