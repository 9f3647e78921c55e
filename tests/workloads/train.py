"""A training step whose time is all launches and no kernels: the worst case for a recorder.

Prints the milliseconds of a step, over as many as the argument says. With `turns`, it does so for
each line on stdin.
"""

import sys
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    hidden_size=256,
    intermediate_size=512,
    num_hidden_layers=12,
    num_attention_heads=4,
    vocab_size=1000,
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.zeros(2, 32, dtype=torch.long, device="cuda")


def step_ms(steps):
    start = time.perf_counter()
    for _ in range(steps):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return (time.perf_counter() - start) / steps * 1000


step_ms(5)
if sys.argv[1:] == ["turns"]:
    for _ in sys.stdin:
        print(step_ms(5), flush=True)
else:
    print(step_ms(int(sys.argv[1]) if sys.argv[1:] else 60))
