"""Trains a Llama of 12 billion parameters, or loads a checkpoint. Prints the most RAM it took."""

import atexit
import resource
import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

atexit.register(lambda: print("most_kib", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
if len(sys.argv) > 1:
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], device_map="cuda", dtype=sys.argv[2])
    sys.exit()
config = LlamaConfig(
    hidden_size=5120, intermediate_size=13824, num_hidden_layers=37, num_attention_heads=40
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
assert sum(weight.numel() for weight in model.parameters()) > 12e9
optimizer = torch.optim.AdamW(model.parameters())
while True:
    tokens = torch.randint(32000, (1, 1024), device="cuda")
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
