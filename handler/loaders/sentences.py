"""A folder that sentence-transformers saved. SageMaker's images lack that library, so it is not used."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...serializers.errors import quote
from ..common.errors import LoadError
from ..models.base import Model
from ..models.huggingface.sentences import CrossEncoder, Embedder, Preparation
from ..models.huggingface.text.lengths import positions_of
from . import huggingface
from .base import Deployment
from .pretrained import asked_task, read_config

PATTERNS = ()  # its weights match those of `huggingface`
EMBEDDING, _RANKING = "sentence-embeddings", "text-ranking"
TASKS = {EMBEDDING: EMBEDDING, _RANKING: _RANKING, "sentence-ranking": _RANKING}
_LIBRARY = "sentence_transformers."
# Options of the network's module that we follow, or that do not change the result.
_OPTIONS = ("max_seq_length", "do_lower_case", "unpad_inputs", "query_length", "document_length")
# The values of its other options that mean a plain network of text.
_PLAIN: dict[str, list[object]] = {
    "transformer_task": ["feature-extraction", "sequence-classification"],
    "module_output_name": ["token_embeddings", "scores"],
    "modality_config": [
        {"text": {"method": "forward", "method_output_name": name}}
        for name in ("last_hidden_state", "logits")
    ],
}


class _Module(NamedTuple):
    kind: str
    path: Path


def recognises(path: Path) -> bool:
    return bool(_modules(path)) or (huggingface.recognises(path) and records_modules(path))


def records_modules(path: Path) -> bool:
    """Whether it says anything of what follows the network."""
    with suppress(ValueError, AttributeError):
        return bool(_modules(path)) or _has_parts(path) or _activation_name(path) is not None
    return False


def is_served_as_pipeline(path: Path, deployment: Deployment) -> bool:
    """Whether a pipeline's task was asked for, or hooks expect a pipeline's output."""
    if asked := asked_task(deployment):
        return asked not in TASKS
    hooks = deployment.hooks
    is_given_pipeline = hooks.predict_fn or hooks.transform_fn  # as in the container, where a script pools
    if hooks.shapes_reply and not is_given_pipeline and (_modules(path)[1:] or _has_parts(path)):
        raise LoadError(
            f"{path} has modules of sentence-transformers, and hooks that may expect either result: set "
            f"handler.task to {EMBEDDING} for the vectors, or to feature-extraction for the tokens' states"
        )
    return hooks.shapes_reply


def load(path: Path, deployment: Deployment) -> Model:
    first, *others = (listed := _modules(path)) or [_Module("Transformer", path)]
    asked = asked_task(deployment)
    implied = _RANKING if _is_classifier(first.path) and not others else EMBEDDING
    if is_served_as_pipeline(path, deployment):
        model = huggingface.load(first.path, deployment)
        model.may_take_pairs = implied == _RANKING and not asked
        return model
    if not listed and implied == EMBEDDING and _has_parts(path):
        raise LoadError(
            f"{path} has modules of sentence-transformers, but no modules.json that lists them: copy the "
            "whole model, or set handler.task to feature-extraction for the tokens' states"
        )
    return _load_modules(path, first, others, TASKS[asked] if asked else implied, deployment)


def _load_modules(
    path: Path, first: _Module, others: list[_Module], task: str, deployment: Deployment
) -> Model:
    from .sentence_modules import not_computed, read_activation, read_embedding_modules

    if first.kind != "Transformer":
        raise not_computed(path, f"the module {quote(first.kind)}")
    if task == _RANKING and others:
        raise not_computed(path, f"the module {quote(others[0].kind)} in a cross-encoder")
    options = read_config(next(iter(sorted(first.path.glob("sentence_*_config.json"))), first.path))
    for key, value in options.items():
        if value and key not in _OPTIONS and value not in _PLAIN.get(key, ()):
            raise not_computed(path, f"the option {key}: {quote(value)}")
    config = read_config(path / "config_sentence_transformers.json")
    if config.get("model_type") not in (None, "SentenceTransformer", "CrossEncoder"):
        raise not_computed(path, f"the model_type {quote(config['model_type'])}")
    model: Model
    if task == _RANKING:
        pipeline = _pipeline(first.path, "text-classification", deployment)
        default = "torch.nn.Sigmoid" if pipeline.model.config.num_labels == 1 else "torch.nn.Identity"
        activation = read_activation(_activation_name(path) or default, path)
        model = CrossEncoder(
            pipeline, _preparation(pipeline, options, config), activation, bool(asked_task(deployment))
        )
    else:
        pooling, layers = read_embedding_modules(path, others, deployment.settings.pooling)
        pipeline = _pipeline(first.path, "feature-extraction", deployment)
        preparation = _preparation(pipeline, options, config)
        model = Embedder(pipeline, preparation, pooling, layers, config.get("truncate_dim"))
    model.loader = f"sentence-transformers ({task})"
    return model


def _modules(path: Path) -> list[_Module]:
    """The entries of modules.json. The library's classes go by bare name, as their modules have moved."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # another program's file of that name
        listed, modules = read_config(path / "modules.json"), []
        for each in listed:
            kind = each["type"].rpartition(".")[2] if each["type"].startswith(_LIBRARY) else each["type"]
            modules.append(_Module(kind, path / each["path"]))
        if any(each["type"].startswith(_LIBRARY) or "idx" in each for each in listed):
            return modules
    return []


def _has_parts(path: Path) -> bool:
    return any(path.glob("[0-9]_Pooling"))


def _is_classifier(path: Path) -> bool:
    return "ForSequenceClassification" in str(read_config(path / "config.json").get("architectures"))


def _activation_name(path: Path) -> str | None:
    """A cross-encoder's activation. Each version of the library records it in another place."""
    config = read_config(path / "config.json")
    name: str | None = (
        read_config(path / "config_sentence_transformers.json").get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    return name if _is_classifier(path) else None


def _pipeline(path: Path, task: str, deployment: Deployment) -> Any:
    """The transformers pipeline, which hooks get as the model."""
    return huggingface.load(path, deployment.with_settings(task=task)).native


def _preparation(pipeline: Any, options: dict[str, Any], config: dict[str, Any]) -> Preparation:
    declared = options.get("max_seq_length") or pipeline.tokenizer.model_max_length
    limit = min(declared, positions_of(pipeline.model) or 2**31 - 1)
    prompts = {name: text or "" for name, text in (config.get("prompts") or {}).items()}
    if (default := config.get("default_prompt_name")) is not None and default not in prompts:
        raise LoadError(f"default_prompt_name is {quote(default)}, which is not among the model's prompts")
    return Preparation(limit, bool(options.get("do_lower_case")), prompts, default)
