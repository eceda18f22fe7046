"""llama.cpp as a peer, through `llama-cpp-python`, on GGUF files that are made here from the same checkpoints.

python -m benchmarks.llama [f16 | q8_0 | q4_0 ...]      prints the paths of SmolLM2's files
"""

import ctypes
import json
import sys

import numpy as np

from benchmarks import engines, zoo

REPOS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
KINDS = ("f16", "q8_0", "q4_0")


def _write_tokenizer(writer, repo, config):
    import gguf

    tokenizer = json.loads(zoo.download(repo, "tokenizer.json").read_bytes())
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(zoo.download(repo, "tokenizer_config.json").read_bytes())["chat_template"])


def _convert(repo, to):
    """A checkpoint of the Llama architecture, in float16."""
    import gguf
    import safetensors.torch

    config = json.loads(zoo.download(repo, "config.json").read_bytes())
    width = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(to, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(width)
    _write_tokenizer(writer, repo, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in safetensors.torch.load_file(zoo.download(repo, "model.safetensors")).items():
        array = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours, where transformers rotates the two halves of a head.
            array = array.reshape(-1, 2, width // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), array.astype(np.float16) if array.ndim > 1 else array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantise(source, kind, to):
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(to), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot quantise {source} to {kind}")


def path(name, kind):
    file = zoo.HOME / f"{name}.{kind}.gguf"
    if not file.exists():
        zoo.HOME.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".part")
        if kind == "f16":
            _convert(REPOS[name], unfinished)
        else:
            _quantise(path(name, "f16"), kind, unfinished)
        unfinished.rename(file)
    return file


def load(name, kind, flash_attention):
    import llama_cpp

    threads = {"n_threads": engines.THREADS, "n_threads_batch": engines.THREADS}
    return llama_cpp.Llama(str(path(name, kind)), flash_attn=flash_attention, verbose=False, **threads)


def continuation(name, kind, known, new, flash_attention):
    """A function that gives the logits after the `new` tokens, from a cache that holds the `known` ones."""
    import llama_cpp

    model = load(name, kind, flash_attention)
    model.eval(known.tolist())
    tokens = new.tolist()

    def run():
        model.n_tokens = len(known)
        model.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))

    return run


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        print(path("smollm2", kind))
