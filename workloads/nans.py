"""Training loops with one planted NaN each; the line marked BUG is the one to name. The clean_* cases have none.

Usage: nans.py CASE. A case goes wrong in step 4.
"""

import math
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STEPS, BAD_STEP = 6, 4
Loss = Callable[[bool], Tensor]


def batch(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.rand(*shape, device="cuda", dtype=dtype) + 0.5


def train(model: nn.Module, loss_of: Loss) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for step in range(1, STEPS + 1):
        loss = loss_of(step == BAD_STEP)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(step, loss.item())


class Scores(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(64, 64)

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        x = self.project(x)
        scores = x @ x.T  # BUG overflow
        scores = scores.masked_fill(hidden, float("-inf"))
        return scores.softmax(-1)  # BUG masked_row


def future(length: int) -> Tensor:
    return torch.ones(length, length, device="cuda", dtype=torch.bool).triu(1)


def overflow() -> None:
    model = Scores().cuda().half()
    train(model, lambda bad: model(batch(32, 64, dtype=torch.half) * (300 if bad else 1), future(32))[:, 0].mean())


def masked_row() -> None:
    model, rows = Scores().cuda().bfloat16(), torch.arange(32, device="cuda")[:, None]
    train(model, lambda bad: model(batch(32, 64).bfloat16(), future(32) | (rows == (7 if bad else -1)))[:, 0].mean())


def log_zero() -> None:
    model = nn.Linear(64, 10).cuda()

    def loss(bad: bool) -> Tensor:
        chances = model(batch(32, 64) * (1000 if bad else 1)).softmax(-1)
        surprise = chances.log()  # BUG log_zero
        return -(chances * surprise).sum()

    train(model, loss)


def sqrt_zero() -> None:
    model = nn.Linear(64, 8).cuda()

    def loss(bad: bool) -> Tensor:
        first = batch(32, 64)
        squares = (model(first) - model(first if bad else batch(32, 64))).pow(2).sum(-1)
        return squares.sqrt().mean()  # BUG sqrt_zero

    train(model, loss)


def compiled() -> None:
    model = nn.Linear(64, 64).cuda()

    @torch.compile  # BUG compiled
    def spread(x: Tensor, scale: Tensor) -> Tensor:
        weights = (model(x) * scale).exp()
        return (weights / weights.sum(-1, keepdim=True))[:, 0].mean()

    train(model, lambda bad: spread(batch(32, 64), batch(1) * (1000 if bad else 1)))


def compiled_graph() -> None:
    model = nn.Linear(64, 64).cuda().requires_grad_(False)

    @torch.compile(mode="reduce-overhead")
    def spread(x: Tensor) -> Tensor:
        return model(model(x.sqrt()).relu()).sum(-1).tanh()

    for step in range(1, STEPS + 1):
        print(step, spread(batch(32, 64) - float(step == BAD_STEP))[0].item())


def graph() -> None:
    model, x = nn.Linear(64, 64, bias=False).cuda().requires_grad_(False), batch(32, 64)

    def normalised() -> Tensor:
        y = model(x)
        length = y.norm(dim=-1, keepdim=True)
        return (y / length).sum()  # BUG graph

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
        normalised()
    torch.cuda.synchronize()
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        total = normalised()
    for step in range(1, STEPS + 1):
        x[5] = 0 if step == BAD_STEP else 1
        recorded.replay()
        print(step, total.item())


def narrow_float() -> None:
    model = nn.Linear(64, 64).cuda()

    def loss(bad: bool) -> Tensor:
        x = batch(32, 64) * (1000 if bad else 1)
        stored = x.to(torch.float8_e4m3fn)  # BUG narrow_float
        return model(stored.float()).mean()

    train(model, loss)


def clean_masks() -> None:
    model = Scores().cuda()

    def loss(_: bool) -> Tensor:
        x, heads = batch(32, 64), batch(1, 2, 32, 64).requires_grad_()
        bias = (~future(32)).float().log()
        attended = F.scaled_dot_product_attention(heads, heads, heads, attn_mask=bias)
        # The backward formulas of these divide by zero, and then replace the result.
        zeros = model.project(x) * 0
        return model(x, future(32))[:, 0].mean() + attended.mean() + zeros.norm(dim=-1).sum() + zeros.norm(3)

    train(model, loss)


def clean_scaler() -> None:
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 10)).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(init_scale=2.0**24)
    for _ in range(16):
        with torch.autocast("cuda", torch.half):
            loss = F.cross_entropy(model(batch(32, 64)), torch.randint(10, (32,), device="cuda"))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        print(nn.utils.clip_grad_norm_(model.parameters(), 1).item())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def clean_own_scaler() -> None:
    """Scales its loss as DeepSpeed does, without torch.amp.GradScaler."""
    model, scale = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 10)).cuda(), 2.0**24
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(16):
        with torch.autocast("cuda", torch.half):
            loss = F.cross_entropy(model(batch(32, 64)), torch.randint(10, (32,), device="cuda"))
        (loss * scale).backward()
        if math.isfinite(sum(float(weight.grad.div_(scale).sum()) for weight in model.parameters())):
            optimizer.step()
        else:
            scale /= 2
        optimizer.zero_grad()
    print(scale)


if __name__ == "__main__":
    cases = [overflow, log_zero, masked_row, sqrt_zero, compiled, graph, compiled_graph, narrow_float]
    cases += [clean_masks, clean_scaler, clean_own_scaler]
    torch.manual_seed(0)
    {case.__name__: case for case in cases}[sys.argv[1]]()
