"""Builds each case on transformers' meta device, and writes its config and what it measures.

Usage: model_reference.py FOLDER [CASE...]
"""

import copy
import json
import sys
import traceback
from pathlib import Path

import torch
import torch.fx.experimental._config
import transformers
from model_cases import BATCH, CASES, CONTEXT, SOURCE, UNUSUAL

TASKS = ["ImageTextToText", "Seq2SeqLM", "SpeechSeq2Seq", "CausalLM"]


def build(case):
    config = transformers.AutoConfig.for_model(case.family, **copy.deepcopy(case.changes))
    classes = [case.model_class] if case.model_class else [f"AutoModelFor{task}" for task in TASKS]
    makers = (getattr(transformers, name) for name in classes)
    maker = next(maker for maker in makers if type(config) in maker._model_mapping)
    model = maker.from_config(config, dtype=torch.bfloat16).eval()
    model.config.architectures = [type(model).__name__]
    return model


def tensors(holder, *names):
    for name in names:
        found = getattr(holder, name, None)
        values = found.values() if isinstance(found, dict) else found
        for value in [found] if found is None or torch.is_tensor(found) else values:
            if torch.is_tensor(value) and value.numel():
                yield value


def keys_and_values(cache):
    names = ["keys", "values", "compressed_states"]
    return [tensor for layer in cache.layers for tensor in tensors(layer, *names)]


def measure_cache(model):
    def ids(length):
        return torch.zeros(BATCH, length, dtype=torch.long)

    config, inputs = model.config, {"input_ids": ids(CONTEXT)}
    if config.model_type == "whisper":
        shape = BATCH, config.num_mel_bins, 2 * config.max_source_positions
        inputs = {"input_features": torch.zeros(shape, dtype=torch.bfloat16)}
        inputs["decoder_input_ids"] = ids(CONTEXT)
    elif config.is_encoder_decoder:
        inputs = {"input_ids": ids(SOURCE), "decoder_input_ids": ids(CONTEXT)}
    output = model(**inputs, use_cache=True)
    cache, cross = output.get("past_key_values", output.get("cache_params")), []
    if hasattr(cache, "cross_attention_cache"):
        cache, cross = cache.self_attention_cache, keys_and_values(cache.cross_attention_cache)
    own = keys_and_values(cache)
    fixed = ["conv_states", "recurrent_states", "compression_tails"]
    states = [state for layer in cache.layers for state in tensors(layer, *fixed)]
    states += tensors(cache, "linear_cache")

    def per_token(held):
        return sum(tensor.nbytes // tensor.shape[-2] for tensor in held) // BATCH

    figures = {
        "kv_bytes": sum(tensor.nbytes for tensor in own),
        "kv_bytes_per_token": per_token(own),
        "state_bytes": sum(tensor.nbytes for tensor in states) // BATCH,
    }
    # Where tokens are summed up in groups, shapes do not show the rate.
    if any(getattr(layer, "compression_tails", None) for layer in cache.layers):
        del figures["kv_bytes_per_token"]
    return figures | ({"cross_bytes_per_source_token": per_token(cross)} if cross else {})


def measure(case, folder):
    # DBRX cannot route to its experts without values, so its case is small and real.
    with torch.device("cpu" if case.family == "dbrx" else "meta"), torch.no_grad():
        model = build(case)
        model.config.save_pretrained(folder)
        figures = {} if case.model_class else measure_cache(model)
    if case.has_parameters:
        figures["parameters"] = sum(parameter.numel() for parameter in model.parameters())
    (folder / "measured.json").write_text(json.dumps(figures))


def main(out, *names):
    transformers.logging.set_verbosity_error()
    # Some models look at their inputs' values to choose a mask, and meta tensors have none.
    torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True
    truth = torch.Tensor.__bool__
    torch.Tensor.__bool__ = lambda tensor: not tensor.is_meta and truth(tensor)
    for case in CASES:
        if not names or case.name in names:
            folder = Path(out, case.name)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                measure(case, folder)
            except Exception:
                (folder / "failure.txt").write_text(traceback.format_exc())
    for family in UNUSUAL:
        transformers.AutoConfig.for_model(family).save_pretrained(Path(out, family))


main(*sys.argv[1:])
