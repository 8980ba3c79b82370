"""Message passing, written in the usual ways. Each sample has nodes [NODES, WIDTH] and edges [2, EDGES]."""

import torch
from torch import nn

NODES, EDGES, WIDTH = 10, 24, 8


def example(samples):
    nodes, target = torch.randn(2, samples, NODES, WIDTH)
    return {"nodes": nodes, "edges": torch.randint(NODES, (samples, 2, EDGES)), "target": target}


def mlp(inputs, outputs=WIDTH):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


class OnOneGraph(nn.Module):
    """Joins the samples into one graph of many parts."""

    def forward(self, nodes, edges):
        offsets = torch.arange(len(nodes)).view(-1, 1, 1) * NODES
        source, target = (edges + offsets).transpose(0, 1).flatten(1)
        return self.propagate(nodes.flatten(0, 1), source, target).view_as(nodes)


class Convolution(OnOneGraph):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)

    def propagate(self, x, source, target):
        scale = x.new_zeros(len(x)).scatter_add_(0, target, x.new_ones(len(target))).pow_(-0.5)
        scale[scale == float("inf")] = 0
        messages = (scale[source] * scale[target])[:, None] * self.linear(x)[source]
        return torch.zeros_like(x).index_add_(0, target, messages)


class Attention(OnOneGraph):
    def __init__(self):
        super().__init__()
        self.score, self.value = mlp(2 * WIDTH, 1), mlp(WIDTH)

    def propagate(self, x, source, target):
        scores = self.score(torch.cat([x[source], x[target]], 1))[:, 0]
        largest = x.new_zeros(len(x)).scatter_reduce(0, target, scores.detach(), "amax", include_self=False)
        weights = (scores - largest.index_select(0, target)).exp()
        weights = weights / x.new_zeros(len(x)).index_add(0, target, weights)[target]
        return torch.zeros_like(x).index_put((target,), weights[:, None] * self.value(x)[source], accumulate=True)


class Aggregations(OnOneGraph):
    def __init__(self):
        super().__init__()
        self.message, self.update = mlp(WIDTH), mlp(3 * WIDTH)

    def propagate(self, x, source, target):
        messages, index = self.message(x[source] - x[target]), target[:, None].expand(-1, WIDTH)
        kinds = ("mean", "amax", "amin")
        parts = [torch.zeros_like(x).scatter_reduce(0, index, messages, kind, include_self=False) for kind in kinds]
        return self.update(torch.cat(parts, 1))


class Forces(OnOneGraph):
    """The gradient of an energy of distances."""

    def __init__(self):
        super().__init__()
        self.energy = mlp(4, 1)

    def propagate(self, x, source, target):
        x = x.requires_grad_()
        distances = (x[source] - x[target] + 1e-3).norm(dim=1, keepdim=True)
        energy = self.energy((-((distances - torch.linspace(0, 5, 4)) ** 2)).exp()).sum()
        return -torch.autograd.grad(energy, x, create_graph=True)[0]


class FixedMesh(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mesh", torch.randint(NODES, (2, EDGES)))
        self.edge, self.node = mlp(2 * WIDTH), nn.Sequential(mlp(2 * WIDTH), nn.LayerNorm(WIDTH))

    def forward(self, nodes, edges):
        messages = self.edge(torch.cat([nodes[:, self.mesh[0]], nodes[:, self.mesh[1]]], -1))
        return nodes + self.node(torch.cat([nodes, torch.zeros_like(nodes).index_add(1, self.mesh[1], messages)], -1))


class NearestNeighbours(nn.Module):
    def __init__(self):
        super().__init__()
        self.edge = mlp(2 * WIDTH)

    def forward(self, nodes, edges):
        nearest = torch.cdist(nodes, nodes).topk(4, largest=False).indices[..., 1:]
        others = nodes[torch.arange(len(nodes))[:, None, None], nearest]
        own = nodes[:, :, None].expand_as(others)
        return self.edge(torch.cat([own, others - own], -1)).max(2).values


class DenseAdjacency(nn.Module):
    def __init__(self):
        super().__init__()
        self.update = mlp(WIDTH)

    def forward(self, nodes, edges):
        adjacency = torch.eye(NODES).repeat(len(nodes), 1, 1)
        adjacency[torch.arange(len(nodes))[:, None], edges[:, 0], edges[:, 1]] = 1
        return self.update(adjacency / adjacency.sum(-1, keepdim=True) @ nodes)


NETWORKS = {
    network.__name__: network
    for network in (Convolution, Attention, Aggregations, Forces, FixedMesh, NearestNeighbours, DenseAdjacency)
}
