"""Tiny models that sentence-transformers itself saves."""

import json

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

WORDS = ["a", "b", "the", "cat", "dog", "sat", "on", "mat", "query", "ask", ":", "The"]
TEXTS = ["the cat", "", "The dog sat on the mat", "a cat sat on a dog " * 9, "dog"]
SIZE = 16


def network(path, architecture="BertModel", **options):
    torch.manual_seed(0)
    vocabulary = {word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    path.mkdir(parents=True, exist_ok=True)
    (path / "vocab.txt").write_text("\n".join(vocabulary))
    side = options.pop("padding_side", "right")
    own = {"model_input_names": ["input_ids", "attention_mask"]} if architecture.startswith("T5") else {}
    tokenizer = transformers.BertTokenizer.from_pretrained(
        path, do_lower_case=False, padding_side=side, **own
    )
    kind = getattr(transformers, architecture)
    sizes = {"hidden_size": SIZE, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": SIZE}
    sizes |= {"vocab_size": len(vocabulary), "max_position_embeddings": 40, "initializer_range": 0.5}
    kind(kind.config_class(**sizes | options)).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return path


def embedder(path, *after, source=None, **options):
    """`after` are the modules that follow the network: by default the mean, at unit length."""
    first = modules.Transformer(str(source or network(path.with_suffix(".network"))), max_seq_length=24)
    after = after or (modules.Pooling(SIZE), modules.Normalize())
    model = SentenceTransformer(modules=[first, *after], device="cpu", **options)
    model.save(str(path), create_model_card=False)
    return path


def cross_encoder(path, labels=1, **options):
    source = network(path.with_suffix(".network"), "BertForSequenceClassification", num_labels=labels)
    CrossEncoder(str(source), device="cpu", **options).save(str(path), create_model_card=False)
    return path


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
