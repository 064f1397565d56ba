"""Matches shoppers with products, running the model's two towers side by side."""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv[1:]
DEVICE = "cuda"
BATCH, FEATURES, WIDTH, BATCHES = 256, 96, 256, 3


def tower() -> nn.Module:
    return nn.Sequential(nn.Linear(FEATURES, WIDTH, bias=False), nn.ReLU(), nn.Linear(WIDTH, 64, bias=False))


class Matcher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.shoppers = tower()
        self.products = tower()
        self.side = torch.cuda.Stream()

    def forward(self, shoppers: torch.Tensor, products: torch.Tensor) -> torch.Tensor:
        current = torch.cuda.current_stream()
        self.side.wait_stream(current)
        with torch.cuda.stream(self.side):
            keys = torch.tanh(self.products(products))
        queries = torch.tanh(self.shoppers(shoppers))
        keys.record_stream(current)
        if FIXED:
            current.wait_stream(self.side)
        return (queries * keys).sum(dim=1)


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model = Matcher().to(DEVICE).eval()
    shoppers = torch.randn(BATCHES, BATCH, FEATURES).to(DEVICE)
    products = torch.randn(BATCHES, BATCH, FEATURES).to(DEVICE)
    scores = [model(shoppers[b], products[b]) for b in range(BATCHES)]
    torch.cuda.synchronize()
    for b, score in enumerate(scores):
        print(f"batch {b}: best match {score.cpu().max():.4f}")


if __name__ == "__main__":
    main()
