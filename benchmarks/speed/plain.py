"""An edge's round of examples/cifar10.yaml in plain eager PyTorch: `plain.py DEVICE THREADS`.

Its images are decoded and on the device already, and it stores and sends nothing.
"""

import sys
from typing import NoReturn

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES, CLASSES_PER_TASK, SAMPLES_PER_CLASS, MEMORY_PER_CLASS = 10, 3, 100, 10
EPISODES, EPISODE_SIZE, WIDTH, SCALE, ANCHOR_SAMPLES, SHIFT = 12, 128, 64, 16.0, 10, 4


class Conv4(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for channels in (3, WIDTH, WIDTH, WIDTH):
            convolution = nn.Conv2d(channels, WIDTH, 3, padding=1, bias=False)
            self.blocks += nn.Sequential(convolution, nn.BatchNorm2d(WIDTH), nn.ReLU(inplace=True), nn.MaxPool2d(2))

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.blocks(pixels / 127.5 - 1)
        return functional.normalize(maps.clamp(min=1e-6).pow(3).mean(dim=(2, 3)).pow(1 / 3))


@torch.no_grad()
def embed(network: Conv4, images: Tensor) -> Tensor:
    network.eval()
    return torch.cat([network(batch) for batch in images.split(EPISODE_SIZE)])  # type: ignore[no-untyped-call]


def class_means(embeddings: Tensor, labels: Tensor) -> Tensor:
    members = functional.one_hot(labels, CLASSES).float()
    return members.T @ embeddings / members.sum(dim=0).clamp(min=1)[:, None]


def herd(embeddings: Tensor) -> list[int]:
    offsets = embeddings - embeddings.mean(dim=0)
    chosen: list[int] = []
    for _ in range(MEMORY_PER_CLASS):
        errors = (offsets + offsets[chosen].sum(dim=0)).square().sum(dim=1)
        errors[chosen] = torch.inf
        chosen.append(int(errors.argmin()))
    return chosen


def augment(images: Tensor) -> Tensor:
    padded = functional.pad(images, [SHIFT] * 4, mode="replicate")
    corners = torch.randint(2 * SHIFT + 1, (len(images), 2)).tolist()
    moved = torch.stack([image[:, y : y + 32, x : x + 32] for image, (y, x) in zip(padded, corners, strict=True)])
    return torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5, moved.flip(3), moved)


def train(network: Conv4, optimiser: torch.optim.Optimizer, images: Tensor, labels: Tensor, anchors: Tensor) -> None:
    network.train()
    odds = labels.bincount(minlength=CLASSES).clamp(min=MEMORY_PER_CLASS).sqrt()
    for _ in range(EPISODES):
        rows = torch.multinomial(1 / odds[labels], EPISODE_SIZE, replacement=True)
        embeddings, members = network(augment(images[rows])), functional.one_hot(labels[rows], CLASSES).float()
        counts = members.sum(dim=0) + ANCHOR_SAMPLES
        means = (members.T @ embeddings + ANCHOR_SAMPLES * anchors) / counts[:, None]
        distances = (torch.cdist(embeddings, means) * counts / (counts - members)).square()
        optimiser.zero_grad()
        functional.cross_entropy(odds.log() - SCALE * distances, labels[rows]).backward()  # type: ignore[no-untyped-call]
        optimiser.step()


def run(device: torch.device) -> NoReturn:
    images = torch.randint(256, (CLASSES * 1000, 3, 32, 32), device=device).float()
    labels = torch.arange(len(images), device=device) % CLASSES
    network = Conv4().to(device)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.003)
    memory = labels[:0]
    while True:
        classes = torch.randperm(CLASSES)[:CLASSES_PER_TASK]
        task = torch.cat([torch.randperm(1000)[:SAMPLES_PER_CLASS] * CLASSES + label for label in classes]).to(device)
        known = torch.cat([memory, task])
        before = embed(network, images[known])
        each_class = [labels[known] == label for label in labels[known].unique()]  # type: ignore[no-untyped-call]
        memory = torch.cat([known[rows][herd(before[rows])] for rows in each_class])
        train(network, optimiser, images[known], labels[known], class_means(before, labels[known]))
        for rows in (known, memory):  # the prototypes that go with the update, and those that seal the version
            class_means(embed(network, images[rows]), labels[rows]).cpu()
        print("round ended")


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    run(torch.device(sys.argv[1]))
