"""Fine-tune ELECTRA to route support tickets to teams, with the Adan optimiser."""

import sys
import time

import torch
from transformers import ElectraConfig, ElectraForSequenceClassification

FIXED = "fixed" in sys.argv[1:]
BATCH, LENGTH, TEAMS, WARMUP, STEPS = 32, 96, 16, 3, 24


class Adan(torch.optim.Optimizer):
    def __init__(self, params: list[torch.Tensor], lr: float) -> None:
        super().__init__(params, {"lr": lr, "betas": (0.02, 0.08, 0.01), "eps": 1e-8, "decay": 0.02, "step": 0})
        for p in params:
            self.state[p] = {name: torch.zeros_like(p) for name in ("m", "v", "n", "last")}

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            group["step"] += 1
            corrections = [1 - (1 - beta) ** group["step"] for beta in group["betas"]]
            (self.update_fixed if FIXED else self.update)(group, *corrections)

    def update(self, group: dict, c1: float, c2: float, c3: float) -> None:
        b1, b2, b3 = group["betas"]
        for p in group["params"]:
            state = self.state[p]
            change = p.grad - state["last"]
            state["m"].mul_(1 - b1).add_(p.grad, alpha=b1)
            state["v"].mul_(1 - b2).add_(change, alpha=b2)
            state["n"].mul_(1 - b3).add_((p.grad + (1 - b2) * change) ** 2, alpha=b3)
            scale = (state["n"] / c3).sqrt() + group["eps"]
            direction = state["m"] / c1 + (1 - b2) * state["v"] / c2
            p.addcdiv_(direction, scale, value=-group["lr"]).div_(1 + group["lr"] * group["decay"])
            state["last"].copy_(p.grad)

    def update_fixed(self, group: dict, c1: float, c2: float, c3: float) -> None:
        b1, b2, b3 = group["betas"]
        params = group["params"]
        grads = [p.grad for p in params]
        m, v, n, work = ([self.state[p][name] for p in params] for name in ("m", "v", "n", "last"))
        torch._foreach_neg_(work)
        torch._foreach_add_(work, grads)
        torch._foreach_lerp_(m, grads, b1)
        torch._foreach_lerp_(v, work, b2)
        torch._foreach_mul_(work, 1 - b2)
        torch._foreach_add_(work, grads)
        torch._foreach_mul_(n, 1 - b3)
        torch._foreach_addcmul_(n, work, work, b3)
        torch._foreach_copy_(work, n)
        torch._foreach_div_(work, c3)
        torch._foreach_sqrt_(work)
        torch._foreach_add_(work, group["eps"])
        torch._foreach_addcdiv_(params, m, work, -group["lr"] / c1)
        torch._foreach_addcdiv_(params, v, work, -group["lr"] * (1 - b2) / c2)
        torch._foreach_div_(params, 1 + group["lr"] * group["decay"])
        torch._foreach_copy_(work, grads)


torch.manual_seed(0)
config = ElectraConfig(num_labels=TEAMS)
with torch.device("cuda"):
    model = ElectraForSequenceClassification(config).train()
    tickets = torch.randint(1000, config.vocab_size, (WARMUP + STEPS, BATCH, LENGTH))
    teams = torch.randint(TEAMS, (WARMUP + STEPS, BATCH))
optimizer = Adan(list(model.parameters()), lr=1e-4)
for step in range(WARMUP + STEPS):
    if step == WARMUP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = model(input_ids=tickets[step], labels=teams[step]).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
elapsed = time.perf_counter() - start
print(f"loss {loss.item():.4f}")
print(f"RESULT {STEPS} {elapsed / STEPS * 1e3:.4f}")
