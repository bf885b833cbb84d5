"""The benchmark's models as files: a folder for transformers, and llama.cpp's own quantizations of the same weights."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINYLLAMA_SHAPE = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "max_position_embeddings": 4096,
}
PEER_TYPES = ("Q8_0", "Q4_0")
SAMPLE = (
    "The lighthouse stood at the end of a long stone pier. Every evening its keeper climbed the stairs, lit the lamp, "
    "and wrote down the weather, the ships that had passed, and the oil that was left."
)


def float_model(name: str) -> tuple[Any, list[int]]:
    """And some tokens on which to compare logits."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    if name == "SmolLM2-135M":
        return AutoModelForCausalLM.from_pretrained(SMOLLM2), AutoTokenizer.from_pretrained(SMOLLM2)(SAMPLE).input_ids
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(LlamaConfig(**TINYLLAMA_SHAPE), dtype=torch.bfloat16), list(range(100, 132))


def write_gguf(model: Any, path: Path) -> None:
    """Without a tokenizer, since the benchmark gives token ids."""
    import gguf

    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp turns neighbouring elements of a head, where transformers turns its halves.
            values = values.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        values = values.float() if values.dim() == 1 else values.half()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prepare(name: str, folder: Path) -> None:
    """The float model's logits are written last, and so mark the folder as complete."""
    import llama_cpp
    import torch
    from peer_ggml import log_warnings

    model, tokens = float_model(name)
    model.save_pretrained(folder)
    floats = folder / "floats.gguf"
    write_gguf(model, floats)
    llama_cpp.llama_log_set(ctypes.cast(log_warnings, llama_cpp.llama_log_callback), None)
    for kind in PEER_TYPES:
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(floats), bytes(folder / f"{kind}.gguf"), ctypes.byref(options)) != 0:
            raise RuntimeError(f"llama.cpp could not quantize {floats} to {kind}")
    floats.unlink()
    with torch.no_grad():
        logits = model.float()(torch.tensor([tokens])).logits[0].numpy()
    np.savez(folder / "expected.npz", tokens=tokens, logits=logits)
