"""MiniLM behind a TorchServe handler that takes one sentence at a time, and knows nothing of mimeserve."""

import json
from functools import cache

import torch
from transformers import AutoModel, AutoTokenizer


@cache
def load(folder):
    return AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder).eval()


def handle(data, context):
    tokenizer, network = load(context.system_properties["model_dir"])
    if data is None:
        return None
    (request,) = data
    tokens = tokenizer(request["body"]["inputs"], truncation=True, max_length=256, return_tensors="pt")
    with torch.inference_mode():
        mean = network(**tokens).last_hidden_state[0].mean(0)
        return [json.dumps(torch.nn.functional.normalize(mean, dim=0).tolist())]
