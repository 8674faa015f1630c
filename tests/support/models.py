"""Small models that several tests use."""

import minigrad as mg
from minigrad import nn, optim


class Apply(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


class Stack(nn.Module):
    """Its layer `blocks.2.mlp.0` is the one given."""

    def __init__(self, layer):
        super().__init__()
        layers = nn.Linear(4, 4), nn.Identity(), layer
        self.blocks = nn.ModuleList(Apply(lambda m, x: m.mlp(x), mlp=nn.Sequential(inner)) for inner in layers)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


AWKWARD = "<b>\"a\" \\N\\ &amp; 'é'\n"


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.recur, self.head = nn.Embedding(11, 8), nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 4)
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu")

    def forward(self, tokens):
        return self.head(self.recur(self.attend(self.embed(tokens)))[0][:, -1])


def images():
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Dropout(0.2), nn.Linear(36, 4),
    )  # fmt: skip
    x = mg.randn(24, 1, 6, 6)
    return model, x, x[:, 0, 0, :4].argmax(1), lambda params: optim.AdamW(params, 0.02)


def sequences():
    x = mg.randint(11, (24, 5))
    return Sequences(), x, x[:, -1] % 4, lambda params: optim.SGD(params, 0.2, momentum=0.9)
