"""A PEFT adapter whose base model lies elsewhere, and a cross-encoder that is asked to rank."""

import json

import pytest

from . import Exchange

JSON = "application/json"
TEXTS = ["the cat", "a dog sat on the mat", "dog"]


def adapter(path, base, kind="AutoModelForSequenceClassification", config=None, tokens=0, **options):
    """Saves an adapter as if it had been trained, and returns the model that it was saved from."""
    import peft
    import torch
    import transformers

    network = getattr(transformers, kind).from_pretrained(base, ignore_mismatched_sizes=True, **options)
    if tokens:
        network.resize_token_embeddings(tokens, mean_resizing=False)
    model = peft.get_peft_model(network, config or peft.LoraConfig(task_type="SEQ_CLS", r=2))
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(str(path), save_embedding_layers=bool(tokens))
    return model.eval()


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    return list(map(approximately, value)) if isinstance(value, list) else pytest.approx(value, abs=2e-5)


def exchange(sent, expected):
    def check(reply):
        assert (reply.status, reply.json()) == (200, approximately(expected))

    return Exchange(json.dumps(sent), JSON, JSON, check)


def peft_adapter(folder):
    import peft
    import transformers

    from tests.support.sentence_models import network

    # It lies in a hidden folder, which is not packed, and moves away with the model's folder.
    base = network(folder / ".cache" / "bert")
    adapter(folder, base, num_labels=3)
    model = peft.AutoPeftModelForSequenceClassification.from_pretrained(str(folder), num_labels=3)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    return [exchange(TEXTS, transformers.pipeline("text-classification", model, tokenizer=tokenizer)(TEXTS))]


def ranking(folder, query, documents, **options):
    from sentence_transformers import CrossEncoder

    ranked = CrossEncoder(str(folder)).rank(query, documents, **options)
    return [{"index": each["corpus_id"], "relevance_score": each["score"]} for each in ranked]


def reranker(folder):
    from tests.support.sentence_models import cross_encoder

    cross_encoder(folder)
    sent = {"model": "mine", "query": "cat", "documents": TEXTS, "top_n": 2}
    return [exchange(sent, {"model": "mine", "results": ranking(folder, "cat", TEXTS, top_k=2)})]


CASES = {"peft": peft_adapter, "reranker": reranker}
