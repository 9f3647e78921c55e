"""A small Llama: fine-tuned by Trainer in one of several ways, or generating."""

import sys

import counters  # noqa: F401
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

way = sys.argv[1]
sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "vocab_size": 8000}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2))
if way == "construct":
    sys.exit()
if way == "decode":
    # By a loop of its own, which ends even where no value is computed.
    model, cache = model.to("cuda", torch.bfloat16).requires_grad_(False), None
    tokens = torch.randint(3, 8000, (2, 256), device="cuda")
    for _ in range(32):
        output = model(tokens, past_key_values=cache, use_cache=True)
        tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
    sys.exit()
if way == "device_map":
    model.save_pretrained("saved")
    room = dict.fromkeys(range(2), "20MiB")
    model = LlamaForCausalLM.from_pretrained("saved", device_map="auto", max_memory=room)
elif way == "generate":
    model.to("cuda", torch.bfloat16)
if way in ("generate", "device_map"):
    prompts = torch.randint(3, 8000, (2, 16), device="cuda")
    mask = torch.ones_like(prompts)
    mask[0, :4] = 0
    for options in ({}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 3}):
        tokens = model.generate(prompts, attention_mask=mask, max_new_tokens=12, **options)
        assert tokens[:, :16].tolist() == prompts.tolist()
        print("generated", tokens.shape[1] - 16)
    sys.exit()
if way == "lora":
    from peft import LoraConfig, get_peft_model

    model.gradient_checkpointing_enable()
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=8))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(3, 8000, (256, 128))]
arguments = TrainingArguments(
    "output",
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    fp16=way == "fp16",
    bf16=way == "lora",
    logging_steps=1,
    save_steps=2,
    disable_tqdm=True,
)
Trainer(model=model, args=arguments, train_dataset=rows).train()
