"""A small Llama in many forms, with what PyTorch's own objects say of its memory.

Arguments: the device, then forms. Each form runs in a forked child, which prints one line of JSON:
its pid, each step's peak, and at some moments the bytes of each role by module. A moment is marked
by a tensor of a size that nothing else has.
"""

import collections
import contextlib
import json
import os
import signal
import sys
import tempfile
import traceback

import peft
import torch
import transformers
from transformers import LlamaConfig, LlamaForCausalLM

DEVICE = sys.argv[1]
MARK_BYTES = 777_216
STEPS = 3

if DEVICE == "cuda":
    # transformers asks the device whether a batch packs several sequences, and builds a mask if so.
    # The simulated GPU would answer with whatever its memory last held, which differs from step to
    # step. So here there is always a mask.
    transformers.masking_utils.find_packed_sequence_indices = torch.zeros_like


def llama(**changes):
    sizes = {"hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 3, "vocab_size": 500}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(**sizes | heads | changes))


def block_of(tensor):
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


class Witness:
    """Gathers what the test expects."""

    def __init__(self):
        self.moments, self.peaks = [], []

    def mark(self, model, optimizer=None, saved=None, cache=(), as_before=()):
        """`saved` has blocks, and `as_before` the roles that are as at the first moment."""
        rounded = {}
        for segment in torch.cuda.memory_snapshot() if DEVICE == "cuda" else []:
            rounded |= {block["address"]: block["size"] for block in segment["blocks"]}
        seen, roles = set(), collections.defaultdict(collections.Counter)

        def add(role, block, module=""):
            if block[0] not in seen and block[1] and (DEVICE == "cpu" or block[0] in rounded):
                seen.add(block[0])
                roles[role][module] += rounded.get(*block)

        def module_of(name):
            return ".".join([type(model).__name__, *name.split(".")[:-1]])

        parameters = [(module_of(name), it) for name, it in model.named_parameters()]
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            add("weights", block_of(tensor), module_of(name))
        for module, parameter in parameters:
            if parameter.grad is not None:
                add("gradients", block_of(parameter.grad), module)
        for module, parameter in parameters:
            for value in optimizer.state.get(parameter, {}).values() if optimizer else []:
                if torch.is_tensor(value) and value.device.type == DEVICE:
                    add("optimizer", block_of(value), module)
        for block in saved or []:
            add("activations", block)
        for tensor in cache:
            add("kv cache", block_of(tensor))
        roles |= {role: self.moments[0][role] for role in as_before}
        self.moments.append(roles)
        torch.empty(MARK_BYTES, dtype=torch.uint8, device=DEVICE)

    def begin_step(self):
        if DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()

    def end_step(self):
        if DEVICE == "cuda":
            self.peaks.append([torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()])
        self.begin_step()


@contextlib.contextmanager
def without_reading_the_device():
    """Makes it an error to branch on a value that the simulated GPU has not computed."""
    if DEVICE == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    yield
    if DEVICE == "cuda":
        torch.cuda.set_sync_debug_mode("default")


def train(
    witness, model, optimizer=None, passes=1, set_to_none=True, around=contextlib.nullcontext
):
    """The second step runs under hooks that see what autograd saves. The third saves the same."""
    optimizer = optimizer or torch.optim.AdamW(
        [it for it in model.parameters() if it.requires_grad]
    )
    tokens = torch.zeros(2, 24, dtype=torch.long, device=DEVICE)
    model.train()
    witness.begin_step()
    for step in range(1, STEPS + 1):
        for number in range(passes):
            saved = []

            def pack(tensor, saved=saved):
                if tensor.device.type == DEVICE:
                    saved.append(block_of(tensor))
                return tensor.detach()

            hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)
            with hooks if step == 2 else contextlib.nullcontext(), around():
                loss = model(tokens, labels=tokens, use_cache=False).loss
            if step > 1 and number == passes - 1:
                witness.mark(model, optimizer, saved, as_before=["activations"] * (step > 2))
            (loss / passes).backward()
            del loss
        optimizer.step()
        witness.end_step()
        if step == 2:
            witness.mark(model, optimizer, {block_of(tokens)}.intersection(saved))
        optimizer.zero_grad(set_to_none=set_to_none)


class Momentum(torch.optim.Optimizer):
    """Plain Python, with a new tensor for its state at each step."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["mean"] = 0.9 * state.get("mean", 0) + parameter.grad
            parameter -= 0.1 * state["mean"]


def moved(witness):
    model = llama().cuda() if DEVICE == "cuda" else llama()
    train(witness, model, around=without_reading_the_device)


def converted(witness):
    model = llama().to(DEVICE, torch.bfloat16)
    # A label holds for its block's whole life, and this attribute may keep a former buffer alive.
    model.model.rotary_emb.original_inv_freq = model.model.rotary_emb.inv_freq
    train(witness, model)


def never_run(witness):
    model = llama().to(DEVICE)
    witness.mark(model)


def made_on_device(witness):
    with torch.device(DEVICE):
        model = llama()
    train(witness, model)


def loaded(witness):
    with tempfile.TemporaryDirectory() as folder:
        # Weights that need no conversion would stay in the mapped file on the CPU.
        llama().to(torch.bfloat16).save_pretrained(folder)
        model = LlamaForCausalLM.from_pretrained(folder, device_map=DEVICE, dtype=torch.float32)
    train(witness, model)


def tied(witness):
    train(witness, llama(tie_word_embeddings=True).to(DEVICE))


def frozen(witness):
    model = llama().to(DEVICE)
    model.model.embed_tokens.requires_grad_(False)
    model.model.layers[1].requires_grad_(False)
    train(witness, model)


def accumulated(witness):
    train(witness, llama().to(DEVICE), passes=3)


def zeroed(witness):
    train(witness, llama().to(DEVICE), set_to_none=False)


def with_optimizer(make):
    def form(witness):
        model = llama().to(DEVICE)
        train(witness, model, make(model.parameters()))

    return form


foreach = with_optimizer(lambda parameters: torch.optim.Adam(parameters, foreach=True))
fused = with_optimizer(lambda parameters: torch.optim.AdamW(parameters, fused=True))
plain_python = with_optimizer(Momentum)


def autocast(witness):
    train(witness, llama().to(DEVICE), around=lambda: torch.autocast(DEVICE, torch.bfloat16))


def checkpointed(witness, use_reentrant=False):
    model = llama().to(DEVICE)
    model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    train(witness, model)


def reentrant(witness):
    checkpointed(witness, use_reentrant=True)


def lora(witness):
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    train(witness, peft.get_peft_model(llama().to(DEVICE), config))


def ddp(witness, has_views=False):
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    model = torch.nn.parallel.DistributedDataParallel(
        llama().to(DEVICE), gradient_as_bucket_view=has_views
    )
    train(witness, model, set_to_none=not has_views)


def ddp_views(witness):
    ddp(witness, has_views=True)


@torch.no_grad()
def decode(witness, model, cache):
    """`generate` reads its stopping test from the device, which a simulated one never computes."""
    tokens, start = torch.zeros(2, 9, dtype=torch.long, device=DEVICE), 0
    witness.begin_step()
    for _ in range(STEPS):
        positions = torch.arange(start, start := start + tokens.shape[1], device=DEVICE)
        logits = model(tokens, past_key_values=cache, cache_position=positions).logits
        witness.end_step()
        witness.mark(
            model, cache=[it for layer in cache.layers for it in (layer.keys, layer.values)]
        )
        tokens = logits[:, -1:].argmax(-1)
        del logits


def dynamic_cache(witness):
    model = llama().to(DEVICE).eval()
    decode(witness, model, transformers.DynamicCache(config=model.config))


def static_cache(witness):
    model = llama().to(DEVICE).eval()
    decode(witness, model, transformers.StaticCache(config=model.config, max_cache_len=40))


def generated(witness):
    model = llama().eval()
    tokens, lengths = (
        torch.ones(2, 9, dtype=torch.long),
        {"min_new_tokens": STEPS, "max_new_tokens": STEPS},
    )
    cache = model.generate(tokens, return_dict_in_generate=True, **lengths).past_key_values
    witness.mark(model, cache=[it for layer in cache.layers for it in (layer.keys, layer.values)])


for name in sys.argv[2:]:
    if (pid := os.fork()) == 0:
        try:
            witness = Witness()
            globals()[name](witness)
            print(json.dumps({"form": name, "pid": os.getpid()} | vars(witness)), flush=True)
        except BaseException:
            traceback.print_exc()
        os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(pid, 0)
