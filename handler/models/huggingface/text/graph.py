"""An ONNX session in the place of a transformers network, so that the same pipelines can call it."""

from typing import Any

import torch
from transformers.utils.generic import ModelOutput

from .....serializers.errors import RequestError, quote_all
from ....common.errors import LoadError
from ...networks.onnx import Session

POOLED = "sentence_embedding"
"""The output of a graph that has the modules of sentence-transformers inside it."""
_STATES = ("last_hidden_state", "token_embeddings")
_SPANS = ["start_logits", "end_logits"]
_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")


def stand_in(network: Any, session: Session, task: str, is_pooled: bool) -> Any:
    """Make `network`, which has no weights, run the session. Its layers still tell how long a text may be."""
    graph = _Graph(session, network.config, task, is_pooled)
    network.forward = graph.forward
    network.to = lambda *_, **__: network  # the session has its device already
    return network.eval()


class _Graph:
    def __init__(self, session: Session, config: Any, task: str, is_pooled: bool) -> None:
        self._session, self._config = session, config
        inputs = session.native.get_inputs()
        self._inputs = [each.name for each in inputs]
        if others := [name for name in self._inputs if name not in _INPUTS]:
            raise LoadError(f"a tokenizer cannot fill the graph's inputs {quote_all(others, 5)}")
        if any(isinstance(size, int) for each in inputs for size in each.shape):
            raise LoadError("the graph takes token ids of one shape: export it with both axes dynamic")
        self._outputs = _outputs_for(task, session.outputs, is_pooled)
        self._require_shape(task)

    def forward(self, input_ids: torch.Tensor, **tokens: torch.Tensor) -> ModelOutput:
        ids = input_ids.cpu()
        given = {
            "input_ids": ids,
            "attention_mask": tokens.get("attention_mask", torch.ones_like(ids)),
            "token_type_ids": tokens.get("token_type_ids", torch.zeros_like(ids)),
            "position_ids": torch.arange(ids.shape[1]).expand_as(ids),
        }
        reads_types = getattr(self._config, "type_vocab_size", 0) > 1
        if reads_types and "token_type_ids" not in self._inputs and given["token_type_ids"].any():
            message = "the graph has no input token_type_ids, without which this model misreads a pair"
            raise RequestError(message, type="model.refused")
        if "attention_mask" not in self._inputs and not given["attention_mask"].all():
            raise ValueError("the graph has no input attention_mask, so it cannot take padded texts")
        arrays = {name: given[name].cpu().numpy() for name in self._inputs}
        found = self._session.run(list(self._outputs.values()), arrays)
        tensors = [torch.from_numpy(each).float().to(input_ids.device) for each in found]
        if POOLED in self._outputs.values():  # as the state of every token, for the pooling to pick
            tensors = [tensors[0][:, None].expand(*ids.shape, -1)]
        return ModelOutput(**dict(zip(self._outputs, tensors, strict=True)))

    def _require_shape(self, task: str) -> None:
        """A folder's config.json may describe another head than the one that was exported."""
        labels = self._config.num_labels
        expected = {
            "token-classification": (3, labels),
            "fill-mask": (3, self._config.vocab_size),
            "question-answering": (3,),
            "feature-extraction": (3, None),
        }.get(task, (labels,))
        end = self._config.eos_token_id  # a classifier like BART looks for it
        found = self.forward(torch.full((1, 3), end if isinstance(end, int) else 0))[0].shape[1:]
        if len(found) != len(expected) or any(
            a not in (None, b) for a, b in zip(expected, found, strict=True)
        ):
            raise LoadError(
                f"the graph's output for 3 tokens has the shape {list(found)}, which does not suit {task}: "
                "set handler.task to what it was exported for"
            )


def _outputs_for(task: str, names: list[str], is_pooled: bool) -> dict[str, str]:
    """The graph's name for each output that the task's pipeline reads."""
    if is_pooled:
        return {"last_hidden_state": POOLED}
    if task == "question-answering" and set(_SPANS) <= set(names):
        return {name: name for name in _SPANS}
    usual = _STATES if task == "feature-extraction" else ("logits",)
    is_own_name = len(names) == 1 and names[0] not in (*_STATES, "logits", POOLED)
    found = names if is_own_name else [name for name in usual if name in names]
    if not found or task == "question-answering":
        raise LoadError(
            f"the graph gives {quote_all(names)}, which does not suit {task}: "
            "set handler.task to what it was exported for, or handler.pooling for embeddings"
        )
    return {usual[0]: found[0]}
