"""Has `sentence-transformers` and llama.cpp's converter write tiny models that embed or rerank,
and records what the first gives for them and for two real ones.

    LLAMA_CPP_SOURCE=~/llama.cpp python -m models.make_poolers

Qwen3-Reranker is a plain causal model, and is run by `transformers` as its makers describe.
"""

import base64
import io
import json
import tarfile
import tempfile
from pathlib import Path

import sentencepiece
import tokenizers
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentencepiece import sentencepiece_model_pb2
from support.tiny import vocabulary

from . import poolers, vectors
from .make_written import COMMON, anonymous, convert, randomize

ENCODER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
ENCODER |= {"num_attention_heads": 4}
CORPUS = [poolers.QUERY, *poolers.TEXTS[:2], *poolers.TEXTS[3:], poolers.LONG]
BEFORE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n"
)
TASK = "Given a web search query, retrieve relevant passages that answer the query"
AFTER = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


def wordpiece():
    letters = sorted(set("".join(CORPUS).lower()) - {" "})
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "berlin", "people", "the", "##ion"]
    words += [*letters, *(f"##{letter}" for letter in letters)]
    return transformers.BertTokenizer({word: id for id, word in enumerate(words)})


def unigram():
    """Its normalizer is SentencePiece's own, as in XLM-RoBERTa."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=written, vocab_size=70, minloglevel=2
    )
    trained = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    pieces = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
    pieces += [*((each.piece, each.score) for each in trained.pieces[3:]), ("<mask>", 0.0)]
    table = trained.normalizer_spec.precompiled_charsmap
    made = transformers.XLMRobertaTokenizer(
        pieces, _spm_precompiled_charsmap=table, model_max_length=200
    )
    assert base64.b64encode(table).decode() in made.backend_tokenizer.to_str()
    return made


def byte_level(ends_texts):
    content = vocabulary.tokenizer_json()
    model = content["model"]
    model["vocab"] |= {token["content"]: token["id"] for token in content["added_tokens"]}
    for merge in (["n", "o"], ["y", "e"], ["ye", "s"]):
        model["vocab"]["".join(merge)] = max(model["vocab"].values()) + 1
        model["merges"].append(merge if isinstance(model["merges"][0], list) else " ".join(merge))
    made = tokenizers.Tokenizer.from_str(json.dumps(content))
    end = vocabulary.SPECIALS[0]
    if ends_texts:
        made.post_processor = tokenizers.processors.TemplateProcessing(
            single=f"$A {end}", special_tokens=[(end, vocabulary.END_OF_TEXT)]
        )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=made, eos_token=end, pad_token=end)


def save(class_name, tokenizer, folder, **config):
    made = getattr(transformers, class_name)
    torch.manual_seed(1)
    model = made(made.config_class(**config | {"vocab_size": len(tokenizer)}))
    randomize(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def wrap(plain, mode, normalizes, folder):
    first = modules.Transformer(plain)
    pooling = modules.Pooling(ENCODER["hidden_size"], mode)
    model = SentenceTransformer(modules=[first, pooling, *[modules.Normalize()] * normalizes])
    model.save(str(folder), create_model_card=False)


def embed(name):
    found = SentenceTransformer(str(name)).encode([*poolers.TEXTS, poolers.LONG])
    return [" ".join(f"{number:.5f}" for number in vector) for vector in found]


def rerank(name):
    pairs = [(poolers.QUERY, text) for text in [*poolers.TEXTS, poolers.LONG]]
    pairs.append((poolers.LONG, poolers.LONG[:-99] * 2))
    return [round(float(score), 5) for score in CrossEncoder(str(name)).predict(pairs)]


def judge(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    scores = []
    for text in [*poolers.TEXTS, poolers.LONG]:
        parts = BEFORE, f"<Instruct>: {TASK}\n<Query>: {poolers.QUERY}\n<Document>: {text}", AFTER
        ids = [id for part in parts for id in tokenizer.encode(part)]
        logits = model(torch.tensor([ids])).logits[0, -1]
        answers = logits[tokenizer.convert_tokens_to_ids(["no", "yes"])]
        scores.append(round(float(answers.softmax(0)[1]), 5))
    return scores


def make(folder, scratch):
    roberta = ENCODER | {"max_position_embeddings": 258, "type_vocab_size": 1}
    qwen = COMMON | {"max_position_embeddings": 8192, "eos_token_id": vocabulary.END_OF_TEXT}
    bert = save("BertModel", wordpiece(), scratch / "1", **ENCODER, max_position_embeddings=256)
    wrap(bert, "cls", True, folder / "bert-cls")
    xlmr = save("XLMRobertaModel", unigram(), scratch / "2", **roberta)
    wrap(xlmr, "mean", False, folder / "xlmr-mean")
    causal = save("Qwen3Model", byte_level(True), scratch / "3", **qwen)
    wrap(causal, "lasttoken", True, folder / "qwen3-embedding")
    name = "XLMRobertaForSequenceClassification"
    CrossEncoder(save(name, unigram(), scratch / "4", **roberta, num_labels=1)).save(
        str(folder / "xlmr-reranker"), create_model_card=False
    )
    save("Qwen3ForCausalLM", byte_level(False), folder / "qwen3-reranker", **qwen)
    for name in poolers.EMBEDDERS + poolers.RERANKERS:
        convert(folder / name, folder / f"{name}.gguf")


def main():
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        folder = Path(kept)
        make(folder, Path(scratch))
        poolers.ARCHIVE.parent.mkdir(exist_ok=True)
        with tarfile.open(poolers.ARCHIVE, "w:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=anonymous)
        recorded = {name: embed(folder / name) for name in poolers.EMBEDDERS}
        recorded["xlmr-reranker"] = rerank(folder / "xlmr-reranker")
        recorded["qwen3-reranker"] = judge(folder / "qwen3-reranker")
    recorded[poolers.REAL_EMBEDDER] = embed(poolers.REAL_EMBEDDER)
    recorded[poolers.REAL_RERANKER] = rerank(poolers.REAL_RERANKER)
    vectors.save("poolers", recorded)


if __name__ == "__main__":
    main()
