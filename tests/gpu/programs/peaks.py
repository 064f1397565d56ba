"""`peaks.py FIX...` trains GPT-2 with each fix in turn, and prints the real peaks."""

import gc
import json
import sys

import torch
import transformers


def peak(fix):
    attention = "sdpa" if fix == "fused_attention" else "eager"
    config = transformers.GPT2Config(n_layer=8, vocab_size=2048, attn_implementation=attention, use_cache=False)
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(config)
    if fix == "checkpointing":
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters())
    torch.cuda.reset_peak_memory_stats()
    for _ in range(5):
        tokens = torch.randint(0, 2048, (4 if fix == "half_batch" else 8, 1024), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.cuda.max_memory_allocated()


peaks = {}
for fix in sys.argv[1:]:
    peaks[fix] = peak(fix)
    gc.collect()
print(json.dumps(peaks))
