"""Calibrate hyperspectral scenes, then train a per-pixel autoencoder on their overviews."""

import torch
import torch.nn.functional as F
from torch import nn

BANDS, SIDE, REFERENCE_SCENES, SURVEY_SCENES = 32, 4096, 28, 26
WIDTH, DEPTH, SCENES_IN_BATCH, STEPS = 256, 11, 3, 8


def band_means() -> torch.Tensor:
    reference = torch.empty(REFERENCE_SCENES, BANDS, SIDE, SIDE, device="cuda")
    for scene in reference:
        scene.uniform_()
    return torch.stack([scene.mean(dim=(1, 2)) for scene in reference]).mean(0)


def survey_overviews(means: torch.Tensor) -> list[torch.Tensor]:
    scenes, overviews = [], []
    for _ in range(SURVEY_SCENES):
        scene = torch.rand(BANDS, SIDE, SIDE, device="cuda").sub_(means[:, None, None])
        scenes.append(scene)
        overviews.append(F.avg_pool2d(scene, 4))
    brightest = torch.stack([scene.max() for scene in scenes]).max()
    return [overview.div_(brightest) for overview in overviews]


torch.manual_seed(0)
overviews = survey_overviews(band_means())

with torch.device("cuda"):
    layers: list[nn.Module] = [nn.Linear(BANDS, WIDTH), nn.ReLU()]
    for _ in range(DEPTH - 1):
        layers += [nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, BANDS))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for step in range(STEPS):
    chosen = overviews[step * SCENES_IN_BATCH : (step + 1) * SCENES_IN_BATCH]
    pixels = torch.cat([overview.flatten(1).T for overview in chosen])
    loss = F.mse_loss(model(pixels), pixels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
