"""Train a spiking network to tell hand gestures from event-camera recordings."""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv[1:]
BINS, BATCH, PIXELS, NEURONS, GESTURES, WARMUP, STEPS = 32, 64, 256, 128, 11, 3, 40


def fire(potential: torch.Tensor) -> torch.Tensor:
    soft = torch.sigmoid(4 * (potential - 1))
    return soft + ((potential > 1).float() - soft).detach()


class SpikingNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inputs = nn.Linear(PIXELS, NEURONS)
        self.lateral = nn.Linear(NEURONS, NEURONS, bias=False)
        self.readout = nn.Linear(NEURONS, GESTURES)

    def forward(self, events: torch.Tensor) -> torch.Tensor:
        potential = spikes = count = events.new_zeros(BATCH, NEURONS)
        for frame in events:
            potential = 0.9 * potential * (1 - spikes) + self.inputs(frame) + self.lateral(spikes)
            spikes = fire(potential)
            count = count + spikes
        return self.readout(count / BINS)


def update() -> None:
    optimizer.zero_grad()
    F.cross_entropy(model(events), labels).backward()
    optimizer.step()


torch.manual_seed(0)
with torch.device("cuda"):
    model = SpikingNet()
    recordings = (torch.rand(STEPS, BINS, BATCH, PIXELS) < 0.2).float()
    gestures = torch.randint(0, GESTURES, (STEPS, BATCH))
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True, capturable=FIXED)
events, labels = recordings[0].clone(), gestures[0].clone()
if FIXED:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARMUP):
            update()
    torch.cuda.current_stream().wait_stream(side)
    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        update()
else:
    for _ in range(WARMUP):
        update()
torch.cuda.synchronize()
start = time.perf_counter()
for step in range(STEPS):
    events.copy_(recordings[step])
    labels.copy_(gestures[step])
    if FIXED:
        graph.replay()
    else:
        update()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
