"""Algorithms 1 and 5 of Funke et al. in plain eager PyTorch, with a loop over label values."""

import torch
from torch import nn
from torch.nn import functional


def three_layers(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 50), nn.ReLU(), nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, outputs)
    )


def make_step(x, labels, classes=2, width=5, weight=5.0):
    """Return a function that takes one training step on this batch."""
    x = torch.as_tensor(x).flatten(1)
    labels = [torch.as_tensor(column).long() for column in labels.values()]
    count = len(labels)
    encoder = three_layers(x.shape[1], count * width)
    heads = nn.ModuleList(nn.Linear(width, classes) for _ in labels)
    adversaries = nn.ModuleList(three_layers(count * width + classes, 1) for _ in labels)
    optimizers = [
        torch.optim.Adam(part.parameters(), 1e-4) for part in (encoder, heads, adversaries)
    ]

    def game(z, real_target):
        loss = 0
        for k, (column, adversary) in enumerate(zip(labels, adversaries, strict=True)):
            real, fake = [], []
            for value in range(classes):
                rows = z[column == value]
                condition = functional.one_hot(column[column == value], classes).float()
                moved = list(rows[torch.randperm(len(rows))].split(width, dim=1))
                moved[k] = rows.split(width, dim=1)[k]
                real.append(torch.cat([rows, condition], dim=1))
                fake.append(torch.cat([*moved, condition], dim=1))
            for rows, target in ((real, real_target), (fake, 1 - real_target)):
                logits = adversary(torch.cat(rows))
                targets = torch.full_like(logits, target)
                loss = loss + functional.binary_cross_entropy_with_logits(logits, targets)
        return loss

    def descend(loss, players):
        for optimizer in players:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in players:
            optimizer.step()

    def step():
        with torch.no_grad():  # Algorithm 5.
            z = encoder(x)
        descend(game(z, 1.0), optimizers[2:])
        z = encoder(x)  # Algorithm 1.
        parts = zip(heads, z.split(width, dim=1), labels, strict=True)
        supervised = sum(functional.cross_entropy(head(s), y) for head, s, y in parts) / count
        descend(supervised + weight * game(z, 0.0), optimizers[:2])

    return step
