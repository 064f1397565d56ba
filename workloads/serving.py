"""A server's loop: it waits for a request, reads its prompt, and makes tokens for a batch that fills the GPU.

Usage: serving.py SECONDS
A quarter of the way through, a full garbage collection runs. Halfway, a request of a new size makes torch.compile
compile again. It prints a line at each quarter.
"""

import gc
import random
import sys
import time

import torch

VOCABULARY, WIDTH, BATCH = 32000, 4096, 2048
PROMPT_LENGTHS = [64, 128, 256]


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(WIDTH, 32, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.embed, self.layers = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.TransformerEncoder(layer, 6)
        self.head = torch.nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.layers(self.embed(tokens))[:, -1])
        return logits


@torch.compile(dynamic=False)
def penalise(logits: torch.Tensor, penalties: torch.Tensor) -> torch.Tensor:
    return logits.float() - penalties.sum(0)


@torch.no_grad()
def answer(model: Model, prompt_length: int, new_tokens: int, rules: int = 2) -> None:
    tokens = torch.randint(VOCABULARY, (1, prompt_length), device="cuda")
    penalties = torch.rand(rules, VOCABULARY, device="cuda")
    for _ in range(new_tokens):
        scores = penalise(model(tokens), penalties)  # compiles
        tokens = scores.argmax(-1, keepdim=True).expand(BATCH, 1).contiguous()
        tokens[0].item()  # waits


def main() -> None:
    random.seed(0)
    with torch.device("cuda"):
        model = Model().bfloat16()
    for length in PROMPT_LENGTHS:
        answer(model, length, 2)
    sessions = [{"history": [number]} for number in range(1_000_000)]
    gc.freeze()
    started, quarter = time.monotonic(), 0
    while quarter < 4:
        time.sleep(random.expovariate(20))
        answer(model, random.choice(PROMPT_LENGTHS), random.randint(20, 80))
        if time.monotonic() - started > (quarter + 1) * float(sys.argv[1]) / 4:
            quarter += 1
            print(f"quarter {quarter}, with {len(sessions)} sessions", flush=True)
            if quarter == 1:
                gc.unfreeze()
                gc.collect()  # collects
            elif quarter == 2:
                answer(model, PROMPT_LENGTHS[0], 20, rules=3)
            gc.freeze()


if __name__ == "__main__":
    main()
