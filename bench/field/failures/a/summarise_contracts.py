"""Fine-tune a small Qwen on contracts and their summaries, shortest documents first."""

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

BATCH = 8
LENGTHS = [512, 512, 512, 512, 4096, 4096]

torch.manual_seed(0)
config = Qwen2Config(
    vocab_size=151936,
    hidden_size=896,
    intermediate_size=4864,
    num_hidden_layers=24,
    num_attention_heads=14,
    num_key_value_heads=2,
    tie_word_embeddings=True,
    use_cache=False,
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

for step, length in enumerate(LENGTHS):
    tokens = torch.randint(0, config.vocab_size, (BATCH, length), device="cuda")
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step} length {length} loss {loss.item():.3f}")
