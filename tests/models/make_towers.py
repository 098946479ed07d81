"""Has `transformers` and llama.cpp's converter write a tiny model with each kind of tower.

    LLAMA_CPP_SOURCE=~/llama.cpp python -m models.make_towers

As in make_written.py, the weights are random. The answers are those of each model's own processor
and of its generation with a cache.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from support.tiny import vocabulary

from . import make_written as written
from . import towers, vectors

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ MARK if part.type == 'image' else part.text }}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "patch_size": 4}
GEMMA_LAYERS = LAYERS | {"num_hidden_layers": 2, "position_embedding_size": 64}
GEMMA_LAYERS |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}


def tokenizer_with(base, mark, **named):
    """The named tokens take the place of unused ones, so the vocabulary keeps its size."""
    spec = json.loads(base.to_str())
    spec["added_tokens"] = [
        each for each in spec["added_tokens"] if "unused" not in each["content"]
    ]
    base = type(base).from_str(json.dumps(spec))
    base.add_special_tokens(list(named.values()))
    base.add_tokens([f"<unused{id}>" for id in range(base.get_vocab_size(), vocabulary.SIZE)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=base,
        bos_token=vocabulary.SPECIALS[0],
        eos_token=vocabulary.SPECIALS[2],
        pad_token=vocabulary.SPECIALS[0],
        extra_special_tokens=named | {"turn_token": vocabulary.SPECIALS[1]},
        chat_template=TEMPLATE.replace("MARK", repr(mark)),
    )


def smolvlm():
    tiles = {f"tile{row}{at}": f"<row_{row}_col_{at}>" for row in (1, 2, 3) for at in (1, 2, 3)}
    named = {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"}
    named |= tiles | {"whole": "<global-img>", "end": "<end_of_utterance>"}
    tokenizer = tokenizer_with(written.byte_level_tokenizer(), "<image>", **named)
    sizes = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    pictures = transformers.Idefics3ImageProcessor(**sizes, **HALVES)
    config = transformers.Idefics3Config(
        text_config=written.COMMON
        | {"model_type": "llama", "architectures": ["VLlama3ForCausalLM"]},
        vision_config=LAYERS | {"num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32},
        image_token_id=tokenizer.image_token_id,
        pad_token_id=vocabulary.END_OF_TEXT,
        scale_factor=2,
    )
    processor = transformers.Idefics3Processor(pictures, tokenizer, image_seq_len=16)
    return transformers.Idefics3ForConditionalGeneration(config), processor


def qwen(name):
    class_name, text, _ = written.MODELS[name]
    named = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    named |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
    mark = "<|vision_start|><|image_pad|><|vision_end|>"
    tokenizer = tokenizer_with(written.byte_level_tokenizer(), mark, **named)
    size = {"shortest_edge": 64 * 64, "longest_edge": towers.TOKENS[name] * 64}
    pictures = transformers.Qwen2VLImageProcessor(size=size, patch_size=4, **HALVES)
    # Heads of 72, as published.
    tower = {"depth": 2, "hidden_size": 72, "num_heads": 1} if name == "qwen35" else {"depth": 1}
    tower = LAYERS | {"num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 36} | tower
    # With a base so low, a wrong axis shows in the slowest pairs too.
    rope = {"rope_parameters": written.MROPE["rope_parameters"] | {"rope_theta": 100.0}}
    early = written.EARLY | {"indexer_budget": 64} if name == "qwen4exp" else {}
    made = getattr(transformers, class_name)
    config = made.config_class(
        text_config=json.loads(json.dumps(written.COMMON | text | rope | early)),
        vision_config=tower,
        **{f"{key}_id": tokenizer.convert_tokens_to_ids(token) for key, token in named.items()},
    )
    videos = transformers.Qwen3VLVideoProcessor()
    return made(config), transformers.Qwen3VLProcessor(pictures, tokenizer, videos)


def gemma4(name):
    named = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
    named |= {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
    named |= {"video_token": "<|video|>"}
    tokenizer = tokenizer_with(written.byte_fallback_tokenizer(), "<|image|>", **named)
    # The published models pad with their first token, and GGUF does not keep another.
    text = written.COMMON | written.MODELS[name][1] | {"pad_token_id": 0, "sliding_window": 50}
    small = name == "gemma4-small"
    parts = {
        "vision_config": GEMMA_LAYERS | {"use_clipped_linears": small, "standardize": not small}
    }
    if "unified" in name:
        parts["vision_config"] = written.GEMMA_PATCHES | {"patch_size": 4, "mm_posemb_size": 32}
        parts["audio_config"] = {"audio_embed_dim": 8}

    def made(what):
        return getattr(transformers, "Gemma4" + "Unified" * ("unified" in name) + what)

    config = made("Config")(
        text_config=text | ({} if small else {"use_bidirectional_attention": "vision"}),
        **parts,
        **{
            f"{kind}_token_id": tokenizer.convert_tokens_to_ids(named[f"{kind}_token"])
            for kind in ("image", "video", "audio")
        },
    )
    processor = made("Processor")(
        feature_extractor=made("AudioFeatureExtractor")(),
        image_processor=made("ImageProcessor")(patch_size=4, max_soft_tokens=towers.TOKENS[name]),
        tokenizer=tokenizer,
        video_processor=made("VideoProcessor")(),
    )
    return made("ForConditionalGeneration")(config), processor


def randomize(model):
    written.randomize(model)
    if "gemma" in model.config.model_type:
        # `transformers` would take a placeholder in the reply for padding, so none is to be likely.
        for kind in ("image", "video", "audio"):
            model.lm_head.weight.data[getattr(model.config, f"{kind}_token_id")] = 0
    for name, weight in model.state_dict().items():
        if name.endswith(("put_min", "put_max")):
            limit = (1.5 if "input" in name else 0.6) + 0.2 * torch.rand(())
            weight.copy_(limit if name.endswith("max") else -limit)
        elif name.endswith(("std_bias", "std_scale")):
            weight.copy_(1 + written.levels(weight.shape, 0.4))
        elif name.endswith(("qkv.weight", "q_proj.weight")) and "vis" in name:
            weight.mul_(2)  # so that a patch attends to few others


def answer(model, processor, pictures, text, steps):
    parts = [*({"type": "image"} for _ in pictures), {"type": "text", "text": text}]
    template = processor.chat_template or processor.tokenizer.chat_template
    prompt = processor.tokenizer.apply_chat_template(
        [{"role": "user", "content": parts}],
        chat_template=template,
        add_generation_prompt=True,
        tokenize=False,
    )
    inputs = processor(
        text=[prompt], images=[pictures], add_special_tokens=False, return_tensors="pt"
    )
    # Only with a static cache do the unified Gemma's full layers stay causal, as its own comments
    # and llama.cpp say that they are.
    static = model.config.model_type == "gemma4_unified"
    done = model.generate(
        **inputs,
        cache_implementation="static" if static else None,
        do_sample=False,
        max_new_tokens=steps,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ids = inputs["input_ids"][0].tolist()
    rows = [vectors.log_softmax(done.logits[step][0].numpy()) for step in (0, vectors.STEPS - 1)]
    best = [np.argsort(-row)[: vectors.CANDIDATES] for row in rows]
    return {
        "length": len(ids),
        "prompt": towers.digest(ids),
        "tokens": done.sequences[0, len(ids) :].tolist(),
        "ids": [each.tolist() for each in best],
        "logprobs": [row[each].round(5).tolist() for row, each in zip(rows, best, strict=True)],
    }


def make(name, folder):
    torch.manual_seed(1)
    model, processor = (
        smolvlm() if name == "smolvlm" else qwen(name) if "qwen" in name else gemma4(name)
    )
    randomize(model)
    checkpoint = folder / "checkpoint"
    model.save_pretrained(checkpoint)
    processor.save_pretrained(checkpoint)
    written.convert(checkpoint, folder / "model.gguf", *(["--no-mtp"] if "qwen" in name else []))
    written.convert(checkpoint, folder / "mmproj.gguf", "--mmproj")
    model = type(model).from_pretrained(checkpoint, attn_implementation="eager")
    return [
        answer(model, processor, [towers.picture(*each) for each in sizes], towers.TEXT, 3)
        for sizes in towers.QUESTIONS
    ]


def main():
    with tempfile.TemporaryDirectory() as folder:
        vectors.save("towers", {name: make(name, Path(folder) / name) for name in towers.TOKENS})
        with tarfile.open(towers.ARCHIVE, "w:xz") as archive:
            for path in sorted(Path(folder).iterdir()):
                archive.add(path, path.name, filter=written.anonymous)


if __name__ == "__main__":
    main()
