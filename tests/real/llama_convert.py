"""`llama_convert.py FOLDER FILE` writes SmolLM2's bfloat16 safetensors as GGUF, which llama-server reads."""

import json
import sys
from pathlib import Path

import gguf
import numpy


def tensors(path):
    data = memoryview(path.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    for name, place in json.loads(bytes(data[8:start])).items():
        if name != "__metadata__":
            assert place["dtype"] == "BF16", place
            halves = numpy.frombuffer(data[start:][slice(*place["data_offsets"])], "<u2")
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(place["shape"])


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config, source):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    numbers = tokenizer["model"]["vocab"]
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in special else "NORMAL"] for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(json.loads((source / "tokenizer_config.json").read_bytes())["chat_template"])


def convert(source, target):
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_a_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, values in tensors(source / "model.safetensors"):
        if "q_proj" in name or "k_proj" in name:
            # The source rotates a head's first half against its second, and llama.cpp neighbouring rows.
            values = values.reshape(-1, 2, half_a_head, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        stored = values.astype("<f2") if values.ndim == 2 else values
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
