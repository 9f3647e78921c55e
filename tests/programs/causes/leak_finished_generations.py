# A server keeps each request's whole output for its log, and with it that request's KV cache.
# Right answer: the guilty line's caches pile up. The twin keeps only the tokens, and its caches
# still grow within each request, from ever longer prompts.
import json
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

healthy = sys.argv[1] == "healthy"
config = LlamaConfig(hidden_size=256, intermediate_size=256, num_hidden_layers=2, vocab_size=256)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).eval()
finished, kept_bytes = {}, 0


def answer(tokens, cache=None):
    for _ in range(4):
        output = model(tokens, past_key_values=cache, use_cache=True)  # guilty
        tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
    return tokens, cache


with torch.no_grad():
    for request in range(40):
        tokens, cache = answer(torch.zeros(1, 128 + request, dtype=torch.long, device="cuda"))
        finished[request] = tokens if healthy else (tokens, cache)
        kept_bytes += sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
print(json.dumps({"bytes": kept_bytes}))
