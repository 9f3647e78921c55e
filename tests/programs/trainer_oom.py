"""An ordinary fine-tune. On a GPU of 800 MiB its first step fits, and its second does not."""

import json

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, masking_utils

# No batch packs several sequences. Asked that, the simulated GPU would answer with stale memory.
masking_utils.find_packed_sequence_indices = lambda _positions: None

sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 8, "vocab_size": 1000}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=8))
tokens = torch.zeros(256, dtype=torch.long)
arguments = TrainingArguments(
    "out", per_device_train_batch_size=4, max_steps=3, save_strategy="no", report_to=[]
)
trainer = Trainer(
    model=model, args=arguments, train_dataset=[{"input_ids": tokens, "labels": tokens}] * 64
)
try:
    trainer.train()
finally:
    blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
    rounded = {block["address"]: block["size"] for block in blocks}
    state = [it for of_one in trainer.optimizer.state.values() for it in of_one.values()]
    roles = {"weights": [*model.parameters(), *model.buffers()], "optimizer": state}
    print(
        json.dumps(
            {
                role: sum(rounded.get(it.data_ptr(), 0) for it in tensors)
                for role, tensors in roles.items()
            }
        )
    )
