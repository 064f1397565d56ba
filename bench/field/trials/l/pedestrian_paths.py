"""Serve sampled futures of the pedestrians at a crossing, one camera frame at a time."""

import sys
import time

import torch
from torch import nn

FIXED = "fixed" in sys.argv[1:]
PEOPLE, SAMPLES, FEATURES, WIDTH, MODES, HORIZON, WARMUP, FRAMES = 16, 8, 64, 256, 8, 60, 3, 50
device = torch.device("cuda")


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.Tanh())
        self.embed = nn.Linear(2, 64)
        self.cell = nn.GRUCell(64, WIDTH)
        self.head = nn.Linear(WIDTH, MODES * 5)

    def draw(self, state: torch.Tensor) -> torch.Tensor:
        mixture = self.head(state).view(-1, MODES, 5)
        mode = (mixture[..., 0] - torch.empty_like(mixture[..., 0]).exponential_().log()).argmax(1)
        chosen = mixture.gather(1, mode.view(-1, 1, 1).expand(-1, 1, 5)).squeeze(1)
        return chosen[:, 1:3] + chosen[:, 3:].exp() * torch.randn_like(chosen[:, 3:])

    def forward(self, tracks: torch.Tensor) -> torch.Tensor:
        state = self.encode(tracks).repeat(SAMPLES, 1)
        stride, strides = state.new_zeros(len(state), 2), []
        for _ in range(HORIZON):
            state = self.cell(self.embed(stride).relu(), state)
            stride = self.draw(state)
            strides.append(stride)
        return torch.stack(strides, 1).cumsum(1)


class Replayed:
    def __init__(self, model: nn.Module, example: torch.Tensor) -> None:
        self.tracks, self.graph, side = example.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            model(self.tracks)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(self.graph, stream=side):
            self.paths = model(self.tracks)

    def __call__(self, tracks: torch.Tensor) -> torch.Tensor:
        self.tracks.copy_(tracks)
        self.graph.replay()
        return self.paths


torch.manual_seed(0)
torch.set_grad_enabled(False)
torch.set_float32_matmul_precision("high")
with device:
    model = Forecaster().eval()
frames = torch.randn(WARMUP + FRAMES, PEOPLE, FEATURES)
forecast = Replayed(model, frames[0].to(device)) if FIXED else model

alerts = 0
for index, tracks in enumerate(frames):
    if index == WARMUP:
        start = time.perf_counter()
    paths = forecast(tracks.to(device))
    in_road = (paths[..., 0].amax(1) > 6.0).cpu()
    alerts += int(in_road.sum()) > len(in_road) // 2
elapsed = time.perf_counter() - start
print(f"{alerts} frames raised an alert")
print(f"RESULT {FRAMES} {elapsed / FRAMES * 1e3:.4f}")
