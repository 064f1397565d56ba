"""Trains a small speaker classifier with statistics pooling over each utterance's frames."""

import sys

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "fixed" in sys.argv[1:]
DEVICE = "cuda"
SPEAKERS, BATCH, FRAMES, MELS, WIDTH = 8, 32, 20, 24, 64


class SpeakerNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frame = nn.Linear(MELS, WIDTH)
        self.gain = nn.Parameter(torch.ones(WIDTH))
        self.head = nn.Linear(2 * WIDTH, SPEAKERS)

    def forward(self, mels: torch.Tensor) -> torch.Tensor:
        hidden = F.relu(self.frame(mels)) * self.gain
        mean = hidden.mean(dim=1)
        centred = hidden - mean[:, None]
        variance = (centred * centred).mean(dim=1)
        if FIXED:
            variance = variance + 1e-5
        deviation = variance.sqrt()
        return self.head(torch.cat([mean, deviation], dim=1))


def main() -> None:
    torch.manual_seed(0)
    voices = torch.randn(SPEAKERS, MELS)
    model = SpeakerNet().to(DEVICE)
    for step in range(3):
        speakers = torch.randint(SPEAKERS, (BATCH,))
        mels = voices[speakers, None] + 0.6 * torch.randn(BATCH, FRAMES, MELS)
        loss = F.cross_entropy(model(mels.to(DEVICE)), speakers.to(DEVICE))
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(weight.grad, alpha=-0.1)
        print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
