"""Fine-tunes a Llama of 470 million parameters on made-up text. It needs PyTorch and transformers.

On a T4 its first step fits and its second does not, unless it is given `--checkpointing`.
"""

import argparse

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--checkpointing", action="store_true")
options = parser.parse_args()

config = LlamaConfig(hidden_size=1024, intermediate_size=4096, num_hidden_layers=24)
with torch.device("cuda"):
    model = LlamaForCausalLM(config)
tokens = torch.arange(896)
arguments = TrainingArguments(
    "finetuned",
    per_device_train_batch_size=options.batch,
    gradient_checkpointing=options.checkpointing,
    max_steps=8,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
samples = [{"input_ids": tokens, "labels": tokens}] * 1024
Trainer(model=model, args=arguments, train_dataset=samples).train()
