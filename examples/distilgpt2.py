"""Load distilgpt2's published weights into a model written in minigrad, continue a prompt, and fine-tune it.

    pip install huggingface_hub tokenizers
    python examples/distilgpt2.py
    python examples/distilgpt2.py --model path/to/folder --text notes.txt --steps 20 --save tuned.safetensors
"""

import argparse
import json
import sys
from pathlib import Path

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

TEXT = (
    "A gradient is a list of slopes, one for every weight in a model. To find it, the engine walks the recorded "
    "operations backwards, from the loss to the weights, and multiplies the local slopes along the way."
)
# What this model takes for granted about a config.json.
ASSUMED = {
    "model_type": "gpt2", "activation_function": "gelu_new", "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False, "tie_word_embeddings": True,
}  # fmt: skip


class Block(nn.Module):
    """The attribute names are those of the published weights."""

    def __init__(self, config: dict) -> None:
        super().__init__()
        width, self.heads = config["n_embd"], config["n_head"]
        self.ln_1, self.ln_2 = (nn.LayerNorm(width, config["layer_norm_epsilon"]) for _ in range(2))
        self.attn = nn.ModuleDict({"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)})

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        batch, length, width = x.shape
        q, k, v = self.attn.c_attn(self.ln_1(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attn.c_proj(attended.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, config: dict) -> None:
        super().__init__()
        width, self.context = config["n_embd"], config["n_positions"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(self.context, width)
        self.h = nn.Sequential(*(Block(config) for _ in range(config["n_layer"])))
        self.ln_f = nn.LayerNorm(width, config["layer_norm_epsilon"])

    def forward(self, tokens: mg.Tensor) -> mg.Tensor:
        x = self.h(self.wte(tokens) + self.wpe.weight[: tokens.shape[1]])
        return F.linear(self.ln_f(x), self.wte.weight)


def flip_linear_weights(state: dict[str, mg.Tensor]) -> dict[str, mg.Tensor]:
    """GPT-2's files hold a linear layer's weight as (in, out), and nn.Linear holds it as (out, in)."""
    return {name: x.T if ".c_" in name and name.endswith(".weight") else x for name, x in state.items()}


def find_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"]))
    except (OSError, ValueError) as error:
        sys.exit(f"{model} is not a folder, and the Hugging Face hub did not give it: {error}")


def load_model(folder: Path) -> GPT2:
    config = json.loads((folder / "config.json").read_bytes())
    if unlike := {name: config[name] for name, value in ASSUMED.items() if config.get(name, value) != value}:
        sys.exit(f"{folder} is not a plain GPT-2: its config.json has {unlike}")
    weights = folder / "pytorch_model.bin"
    if (folder / "model.safetensors").exists() or not weights.exists():
        weights = folder / "model.safetensors"
    # The file may also hold causal masks, and a second name for the token embedding.
    state = {
        name.removeprefix("transformer."): x
        for name, x in mg.load(weights, map_location="cpu").items()
        if not name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))
    }
    model = GPT2(config)
    model.load_state_dict(flip_linear_weights(state))
    return model


@mg.no_grad()
def continued(model: GPT2, tokens: mg.Tensor, length: int) -> list[int]:
    """The tokens, followed `length` times by the likeliest next one."""
    for _ in range(length):
        tokens = mg.cat([tokens, model(tokens[None, -model.context :])[:, -1].argmax(-1)])
    return tokens.tolist()


def fine_tune(model: GPT2, tokens: mg.Tensor, steps: int, lr: float) -> list[float]:
    """Train on one random window of the tokens a step, and return the losses."""
    optimizer, losses = optim.AdamW(model.parameters(), lr=lr), []
    length = min(len(tokens), model.context, 128)
    for step, start in enumerate(mg.randint(len(tokens) - length + 1, (steps,)).tolist(), 1):
        window = tokens[start : start + length]
        optimizer.zero_grad()
        loss = F.cross_entropy(model(window[None, :-1])[0], window[1:])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        print(f"step {step}: loss {losses[-1]:.4f}")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on the hub, or a folder with one")
    parser.add_argument("--prompt", default="A gradient is")
    parser.add_argument("--length", type=int, default=16, help="tokens to add to the prompt")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to fine-tune on; by default two sentences")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--save", type=Path, help="where to write the fine-tuned weights, in the published layout")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    try:
        from tokenizers import Tokenizer

        text = args.text.read_text("utf-8-sig") if args.text else TEXT
        folder = find_folder(args.model)
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
        model = load_model(folder).to(args.device)
    except ModuleNotFoundError as error:
        sys.exit(f"{error}: pip install huggingface_hub tokenizers")
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read the model or the UTF-8 text: {error}")
    prompt, tokens = (mg.tensor(tokenizer.encode(words).ids, device=args.device) for words in (args.prompt, text))
    if len(prompt) < 1 or len(tokens) < 2:
        sys.exit("the prompt needs at least one token, and the text two")

    mg.manual_seed(args.seed)
    print(f"before: {tokenizer.decode(continued(model, prompt, args.length))!r}")
    fine_tune(model, tokens, args.steps, args.lr)
    if args.save:
        mg.save(flip_linear_weights(model.state_dict()), args.save)
    print(f"after: {tokenizer.decode(continued(model, prompt, args.length))!r}")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack some of the characters
    main()
