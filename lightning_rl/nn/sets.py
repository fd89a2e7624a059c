"""Encoders of sets, graphs and text. None depends on the order of items, or on their padding."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_rl.envs.observations import Part, Table
from lightning_rl.errors import SettingError
from lightning_rl.nn.internals import autograd_in_custom_op

_SET_WIDTH, _GRAPH_WIDTH = 64, 32
# Weights are stored larger and scaled down by this, so that Adam moves a deep encoder more slowly.
_GRAPH_WEIGHT_SCALE = 0.25
_EDGE_GATES = 4
_OUTPUT_SIZE = 0.5  # the features' standard deviation
_LINEAR_SUMS = 8.0  # sums beyond about this size grow only as their logarithm
_TRIGRAM_BUCKETS = 256
_SPACE = ord(" ")


class SetEncoder(nn.Module):
    """Holds the weights with which `pool` encodes a `Sequence` or a `Graph`.

    The layers have no biases, so an empty slot stays zero. A filled slot's flag serves as one.

    Args:
        part: That part of the observation.
        context_size: The number of features of the other parts, which each item is read with.
        rounds: For a graph, how many edges a message can travel.
    """

    def __init__(self, part: Part, context_size: int, rounds: int) -> None:
        super().__init__()
        self.tables = part.tables
        items, *edges = part.tables
        width, scale = (_GRAPH_WIDTH, _GRAPH_WEIGHT_SCALE) if edges else (_SET_WIDTH, 1.0)
        self.context = _layer(context_size, width) if context_size else None
        self.layers = nn.ModuleList([_layer(size, width, scale) for size in (items.width, width)])
        if edges:
            gates = _EDGE_GATES if edges[0].item else 1
            self.layers.append(_layer(edges[0].width - 2, gates, scale))  # it reads no indices
            self.layers.extend(_layer(3 * width, width, scale) for _ in range(rounds))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        """Map whole observations `[batch, size]` and their context to `[batch, features]`."""
        tables = [x[:, table.columns].unflatten(1, (table.slots, -1)) for table in self.tables]
        if len(tables) > 1:
            _check_holds_indices(x.dtype, self.tables[0])
        shift = x.new_zeros(1, 1) if self.context is None else self.context(context)
        weights: list[Any] = [layer.weight for layer in self.layers]
        # A GPU would have to wait for the count of filled slots, and an export has one shape.
        skips_padding = x.is_cpu and not torch.compiler.is_compiling()
        return (pool_filled_op if skips_padding else pool)(tables, shift, weights)


def pool(tables: list[Tensor], shift: Tensor, weights: list[Tensor]) -> Tensor:
    """Apply one MLP to every item, and pool the results (Zaheer et al., 2017).

    In a graph, the nodes exchange messages along and against each edge between the MLP's layers.
    An edge's features set a few gates, each of which scales its own share of the sender's features.

    Args:
        tables: The items `[batch, slot, width]`, and for a graph its edges; see `Table`.
        shift: Added to every item's first layer, `[batch, width]`.
        weights: Of the MLP's two layers, and for a graph, of the edges and then of each round.

    Returns:
        The mean, maximum and sum of the items' features, layer-normalised, `[batch, 3 * width]`.
    """
    items, *edges = tables
    present = items[..., :1]
    scale = _GRAPH_WEIGHT_SCALE if edges else 1.0
    x = F.linear(items * scale, weights[0]).addcmul(present, shift.unsqueeze(1)).relu()
    if edges:
        links = _adjacency(edges[0], items.shape[1], weights[2])
        for weight in weights[3:]:
            sent = x.unflatten(-1, (links.shape[1], -1)).transpose(1, 2)
            received = [(way @ sent).transpose(1, 2).flatten(2) for way in (links, links.mT)]
            update = F.linear(torch.cat([x, *map(_compress, received)], -1), weight)
            x = x.add(update.relu(), alpha=0.5 * scale)
    x = F.linear(x * scale, weights[1]).relu()
    total = x.sum(1)
    pooled = [total / present.sum(1).clamp(min=1), x.max(1)[0], _compress(total)]
    return F.layer_norm(torch.cat(pooled, 1), (3 * x.shape[-1],)) * _OUTPUT_SIZE


def _adjacency(edges: Tensor, nodes: int, weight: Tensor) -> Tensor:
    """Sum the gates of the edges between each pair of nodes, `[batch, gate, source, target]`."""
    present = edges[..., :1]
    features = torch.cat([present, edges[..., 3:]], -1) * _GRAPH_WEIGHT_SCALE
    gates = (F.linear(features, weight).sigmoid() * (2 * present)).mT
    pair = (edges[..., 1].long() * nodes + edges[..., 2].long()).unsqueeze(1).expand_as(gates)
    links = gates.new_zeros(*gates.shape[:2], nodes * nodes).scatter_add(2, pair, gates)
    return links.unflatten(2, (nodes, nodes))


def _compress(total: Tensor) -> Tensor:
    """Keep a sum, which tells how many there are, at a size that suits the next layer."""
    return (total / _LINEAR_SUMS).log1p() * (_LINEAR_SUMS / 2)


def pool_filled(tables: list[Tensor], shift: Tensor, weights: list[Tensor]) -> Tensor:
    """`pool`, without the last slots if they are empty in the whole batch, which is faster."""
    filled = (table[..., 0].sum(0).nonzero() for table in tables)
    used = [x[:, : int(at[-1]) + 1 if len(at) else 1] for x, at in zip(tables, filled, strict=True)]
    return pool(used, shift, weights).to(shift.dtype)


def _gradients(
    tables: list[Tensor], shift: Tensor, weights: list[Tensor], gradient: Tensor
) -> list[Tensor]:
    with autograd_in_custom_op():
        inputs = [x.detach().requires_grad_() for x in (*tables, shift, *weights)]
        output = pool_filled(*_grouped(inputs, len(tables)))
        return [x.contiguous() for x in torch.autograd.grad(output, inputs, gradient)]


def _grouped(flat: Any, tables: int) -> tuple[list[Tensor], Tensor, list[Tensor]]:
    return list(flat[:tables]), flat[tables], list(flat[tables + 1 :])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    tables, shift, weights = inputs
    ctx.tables = len(tables)
    ctx.save_for_backward(*tables, shift, *weights)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    inputs = _grouped(ctx.saved_tensors, ctx.tables)
    return _grouped(_gradients_op(*inputs, gradient), ctx.tables)


# As one operation whose result has a fixed shape, it can be recorded by the fast path.
pool_filled_op = torch.library.custom_op("lightning_rl::pool", pool_filled, mutates_args=())
pool_filled_op.register_autograd(_backward, setup_context=_save)
pool_filled_op.register_fake(pool)
_gradients_op = torch.library.custom_op("lightning_rl::pool_backward", _gradients, mutates_args=())
_gradients_op.register_fake(
    lambda tables, shift, weights, _: [x.new_empty(x.shape) for x in (*tables, shift, *weights)]
)


class TextEncoder(nn.Module):
    """Counts the hashed character trigrams of each word, which needs no vocabulary or weights."""

    def forward(self, characters: Tensor) -> Tensor:
        """Map code points `[..., length]`, padded with zeros, to features `[..., buckets]`."""
        codes = F.pad(characters.int(), (1, 1)).clamp(min=_SPACE)
        left, middle, right = codes[..., :-2], codes[..., 1:-1], codes[..., 2:]
        # With odd factors, trigrams that differ in one ASCII character never share a bucket.
        bucket = (right.add(middle, alpha=27).add(left, alpha=97) & (_TRIGRAM_BUCKETS - 1)).long()
        in_word = (middle != _SPACE).to(characters.dtype)
        counts = in_word.new_zeros(*in_word.shape[:-1], _TRIGRAM_BUCKETS)
        total = in_word.sum(-1, keepdim=True).clamp(min=1)
        return counts.scatter_add(-1, bucket, in_word) * total.rsqrt()


def _layer(inputs: int, outputs: int, scale: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.orthogonal_(layer.weight, 2**0.5 / scale)
    return layer


def _check_holds_indices(dtype: torch.dtype, nodes: Table) -> None:
    most = int(2 / torch.finfo(dtype).eps)
    if nodes.slots > most:
        raise SettingError(
            "env.max_items",
            f"{dtype} can number only {most} nodes; lower env.max_items, or use a mixed precision",
        )
