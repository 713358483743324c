"""Small networks that between them use every operation that can be traced. They see `sampled.EVERYTHING`."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class Branch(nn.Module):
    """`rule` gets the observations and then its parts."""

    def __init__(self, rule, *parts):
        super().__init__()
        self.rule = rule
        for index, part in enumerate(parts):
            is_buffer = type(part) is torch.Tensor
            (self.register_buffer if is_buffer else self.__setattr__)(f"p{index}", part)
        self.count = len(parts)

    def forward(self, o):
        return self.rule(o, *(getattr(self, f"p{index}") for index in range(self.count)))


def weights(*shape):
    return nn.Parameter(0.5 * torch.randn(*shape))


def on_vector(rule, width=20):
    return Branch(lambda o, first: rule(first(o["vector"])), nn.Linear(6, width))


def on_members(rule, *parts, width=12):
    return Branch(lambda o, first, *p: rule(first(o["members"]), *p), nn.Linear(4, width), *parts)


def on_board(rule, *parts):
    return Branch(lambda o, c, *p: rule(c(o["board"]), *p), nn.Conv2d(3, 8, 3, padding=1), *parts)


def through(make, layer):
    return make(lambda x, layer: layer(x), layer)


def each(*rules):
    return lambda x: torch.cat([rule(x).reshape(len(x), -1).float() for rule in rules], 1)


ACTIVATIONS = each(
    *(
        nn.ReLU(),
        nn.Tanh(),
        nn.Sigmoid(),
        nn.SiLU(),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.ELU(),
        nn.SELU(),
    ),
    *(nn.CELU(0.7), nn.LeakyReLU(), nn.LeakyReLU(0.2), nn.ReLU6(), nn.Hardtanh(), nn.Hardswish()),
    *(nn.Hardsigmoid(), nn.Mish(), nn.Softplus(2), nn.LogSigmoid(), nn.Softsign(), nn.GLU()),
    nn.Threshold(0.1, -1),
)
ARITHMETIC = each(
    *(torch.neg, torch.abs, torch.exp, torch.sin, torch.cos, torch.erf, torch.sign, torch.expm1),
    *(torch.floor, torch.ceil, torch.round, torch.trunc, torch.square),
    lambda x: (x.abs() + 1).log() + (x * x + 1).sqrt() - (x * x + 1).rsqrt() + x.abs().log1p(),
    lambda x: (x.abs() + 1).log2() - (x.abs() + 1).log10() + (0.9 * x.tanh()).atanh(),
    lambda x: x**3 / 9 + (x.abs() + 1) ** -1.5 + 2**x + (x.abs() + 0.5) ** x.tanh(),
    lambda x: 1 - x / (2 + x.abs()) + (x % 0.7) + (x.detach() // 0.9) + (3 + x.abs()).reciprocal(),
    lambda x: x.clamp(-0.3, 0.5) + x.clamp(min=0) + torch.maximum(x, -x) * torch.minimum(x, 2 * x),
    lambda x: (
        torch.addcmul(x, x, x, value=0.3) + torch.lerp(x, x * x, 0.2) + torch.add(x, x, alpha=2)
    ),
    lambda x: torch.where((x > 0) & ~(x >= 1) | (x < -1), x, -2.0) + (x <= 0.2).float() + x.long(),
    lambda x: F.mse_loss(x, x.sin(), reduction="none") + F.huber_loss(x, -x, reduction="none"),
    lambda x: F.smooth_l1_loss(x, -x, reduction="none", beta=0.5) + x.detach() * x,
)
REDUCTIONS = each(
    *(lambda x, a=axis: x.sum(a) + x.mean(a) + x.amax(a) - x.amin(a) for axis in (1, 2, (1, 2))),
    lambda x: x.max(1).values + x.min(1)[0] + x.argmax(1) - x.min(1).indices,
    lambda x: x.var(1) + x.std(1, correction=0) + x.norm(dim=1) + x.norm(1, dim=1),
    lambda x: x.logsumexp(1) + (x > 0).any(1) + (x > -1).all(1),
    lambda x: x.softmax(1) + x.softmax(2) + x.log_softmax(-1) + F.normalize(x, dim=2) + x.cumsum(1),
    lambda x: x - x.mean(1, keepdim=True) + x[:, :1] * x[:, :, :1],
    lambda x: (x[:, :, None] - x[:, None]).abs().mean(2),
    lambda x: F.cosine_similarity(x[:, 0], x[:, 1])[:, None],
)
MOVES = each(
    lambda x: x.transpose(1, 2).tanh(),
    lambda x: x[:, ::2, 3:9].relu(),
    lambda x: torch.stack(x.chunk(3, -1), -1).sum(-2),
    lambda x: torch.cat([x, x.exp()], 1).flip(1).roll(2, 2).sigmoid(),
    lambda x: torch.cat([x, x.exp()], 2).tanh(),
    lambda x: F.pad(x, (1, 2, 0, 1), value=0.5).tanh(),
    lambda x: F.pad(x, (2, 2), mode="reflect").tril(),
    lambda x: x[:, [3, 0, 3]].repeat(1, 2, 1).index_select(2, torch.tensor([5, 1])),
    lambda x: x.gather(2, x.argmax(2, keepdim=True)) + x.gather(1, x.argmin(1, keepdim=True)),
    lambda x: x[torch.arange(len(x)), x[:, :3, 0].argmax(1) - 1],
    lambda x: F.cross_entropy(x[:, 0], x[:, 1].argmax(1), reduction="none")[:, None],
    lambda x: x.reshape(-1, 4).tanh().sum(1).view(len(x), -1),
)


def in_place(x):
    out = torch.zeros(len(x), 30)
    out[:, 5:25] = x
    out[:, :10] += x[:, :10]
    out[:, 28] = 2
    out[out < -0.5] = 0.1
    with torch.no_grad():
        scale = out.abs().mean(1, keepdim=True)
    return out.mul_(scale).relu_()


def attend(o, first, layer):
    x = first(o["members"])
    return layer(x, x, x, key_padding_mask=o["present"] == 0)[0]


def pool_by_attention(o, first, query, layer):
    x = first(o["members"])
    return layer(query.expand(len(x), -1, -1), x, x, need_weights=False)[0]


def by_hand(o, qkv):
    q, k, v = qkv(o["members"]).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    scores = (q @ k.transpose(-1, -2) / 2).masked_fill(o["present"][:, None, None] < 0.5, -math.inf)
    causal = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    # Some rows allow nothing.
    masked = F.scaled_dot_product_attention(
        q, k, v, attn_mask=o["present"].bool()[:, None, :, None]
    )
    return torch.einsum("bhts,bhsd->bthd", scores.softmax(-1), v).flatten(1) + (
        causal + masked
    ).flatten(1)


def with_token(x, token, positions, encoder):
    return encoder(torch.cat([token.expand(len(x), -1, -1), x], 1) + positions[:, :6])[:, 0]


def frozen(layer):
    return layer.requires_grad_(False)


def trained_batch_norm():
    layer = nn.BatchNorm2d(8)
    layer(torch.randn(4, 8, 3, 3) + 1)
    return layer.eval()


def encoder():
    return nn.TransformerEncoderLayer(12, 3, 20, dropout=0, batch_first=True)


BRANCHES = {
    "activations": lambda: on_vector(ACTIVATIONS),
    "narrow activations": lambda: on_vector(ACTIVATIONS, 4),
    "activations of members": lambda: on_members(ACTIVATIONS, width=6),
    "arithmetic": lambda: on_vector(ARITHMETIC),
    "narrow arithmetic": lambda: on_vector(ARITHMETIC, 3),
    "reductions": lambda: on_members(REDUCTIONS),
    "moves": lambda: on_members(MOVES),
    "in place": lambda: on_vector(in_place),
    "prelu": lambda: through(on_board, nn.PReLU(8)),
    "layer norm": lambda: through(on_members, nn.LayerNorm(12, eps=1e-2)),
    "plain norm": lambda: through(on_members, nn.LayerNorm(12, elementwise_affine=False)),
    "norm of all": lambda: through(on_members, nn.LayerNorm([5, 12])),
    "rms norm": lambda: through(on_members, nn.RMSNorm(12)),
    "group norm": lambda: through(on_board, nn.GroupNorm(2, 8)),
    "instance norm": lambda: through(on_board, nn.InstanceNorm2d(8, affine=True)),
    "batch norm": lambda: through(on_board, trained_batch_norm()),
    "no bias": lambda: through(on_members, nn.Linear(12, 70, bias=False)),
    "frozen": lambda: on_members(
        lambda x, a, b: b(a(x)), frozen(nn.Linear(12, 9)), nn.Linear(9, 3)
    ),
    "twice": lambda: on_members(lambda x, a: a(a(x).tanh().mean(1)), nn.Linear(12, 12)),
    "tied": lambda: on_members(lambda x, a: a(x).tanh() @ a.weight, nn.Linear(12, 7)),
    "weights": lambda: on_members(
        lambda x, w, v, c: (v @ x @ w) * c + w.exp().sum(0),
        weights(12, 3),
        weights(2, 5),
        torch.randn(3),
    ),
    "embedding": lambda: Branch(
        lambda o, e: e(o["codes"].long()), nn.Embedding(7, 5, padding_idx=0)
    ),
    "choice": lambda: Branch(lambda o, e: e(o["choice"].argmax(-1)), nn.Embedding(4, 18)),
    "one hot": lambda: Branch(
        lambda o, a: a(F.one_hot(o["codes"].long(), 7).float()), nn.Linear(7, 2)
    ),
    "positions": lambda: on_members(lambda x, e: x * e(torch.arange(5)), nn.Embedding(9, 12)),
    "strides": lambda: through(on_board, nn.Conv2d(8, 70, (3, 2), (2, 1), (1, 0))),
    "same": lambda: through(on_board, nn.Conv2d(8, 5, 4, padding="same", bias=False)),
    "groups": lambda: through(
        on_board, nn.Conv2d(8, 4, 3, groups=2, padding=1, padding_mode="circular")
    ),
    "in a line": lambda: through(
        on_members, nn.Sequential(nn.Conv1d(5, 6, 3, 2, 1), nn.MaxPool1d(2))
    ),
    "pools": lambda: on_board(
        each(
            *(nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)),
            *(nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.AdaptiveAvgPool2d((3, 2))),
            *(nn.AdaptiveMaxPool2d(2), lambda x: F.interpolate(x, scale_factor=2)[..., :3, :3]),
        )
    ),
    "joined images": lambda: on_board(
        lambda x, c: c(torch.cat([x, x.relu()], 1)), nn.Conv2d(16, 2, 7, padding=1)
    ),
    "two images": lambda: Branch(
        lambda o, c: c(o["board"].reshape(-1, 1, 7, 6)).relu(), nn.Conv2d(1, 2, 5)
    ),
    "small": lambda: Branch(lambda o, c: c(o["small"]), nn.Conv2d(3, 4, 2)),
    "picture": lambda: Branch(lambda o, c: c(o["picture"]), nn.Conv2d(3, 4, 8, 8, 2)),
    "shifted picture": lambda: Branch(
        lambda o, c: c(2 * o["picture"][:, :2, 4:] - 1), nn.Conv2d(2, 3, 9, 9)
    ),
    "attention": lambda: Branch(
        attend, nn.Linear(4, 8), nn.MultiheadAttention(8, 2, batch_first=True)
    ),
    "pooling by attention": lambda: Branch(
        pool_by_attention,
        nn.Linear(4, 8),
        weights(1, 2, 8),
        nn.MultiheadAttention(8, 2, batch_first=True),
    ),
    "attention by hand": lambda: Branch(by_hand, nn.Linear(4, 24)),
    "transformer": lambda: on_members(with_token, weights(1, 1, 12), weights(1, 9, 12), encoder()),
    "gru": lambda: on_members(lambda x, gru: gru(x)[1][0], nn.GRU(12, 6, batch_first=True)),
    "lstm": lambda: on_members(lambda x, lstm: lstm(x)[0], nn.LSTM(12, 5, batch_first=True)),
}


class Zoo(nn.Module):
    """Each branch has a linear layer of its own, and so counts about as much as any other."""

    def __init__(self, observation_space, only=None):
        super().__init__()
        self.branches = nn.ModuleDict({name: BRANCHES[name]() for name in only or BRANCHES})
        self.heads = nn.ModuleDict({name: nn.LazyLinear(2) for name in self.branches})

    def forward(self, o):
        flat = lambda name: self.branches[name](o).reshape(len(o["vector"]), -1)
        return torch.cat([head(flat(name)) for name, head in self.heads.items()], 1)
