"""A folder written by `save_pretrained`."""

from pathlib import Path
from typing import Any

from ...serializers.errors import quote_all
from ..common.errors import LoadError
from ..models.base import Device
from ..models.huggingface.texts import TASKS, TextPipeline, task_family
from .base import Deployment
from .lora import refuse_other_adapters
from .pretrained import OFFLINE, asked_task, load_network, read_config

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
PATTERNS = (*WEIGHTS, *(f"*/{pattern}" for pattern in WEIGHTS))
VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "*.spm")


def recognises(path: Path) -> bool:
    config = path / "config.json"
    has_weights = config.is_file() and any(any(path.glob(pattern)) for pattern in WEIGHTS)
    return has_weights and b'"model_type"' in config.read_bytes()


def has_tokenizer(path: Path) -> bool:
    return any(any(path.glob(pattern)) for pattern in VOCABULARIES)


def load(path: Path, deployment: Deployment) -> TextPipeline:
    task = asked_task(deployment) or infer_task(path)
    if task_family(task) not in TASKS:
        raise LoadError(f"task: expected one of {', '.join(TASKS)}, found {task}; others need a model_fn")
    if not has_tokenizer(path):
        raise LoadError(f"{path} has no tokenizer: call the tokenizer's save_pretrained on the same folder")
    class_name = TASKS[task_family(task)][0]
    if class_name == "AutoModel" and b'T5EncoderModel"' in (path / "config.json").read_bytes():
        class_name = "AutoModelForTextEncoding"  # which adds no decoder
    refuse_other_adapters(path, deployment)
    from ..models.tensors import default_device

    device = deployment.device or default_device()
    network = (deployment.read_network or load_network)(path, class_name, task, device)
    # A model like T5 needs a prefix for each pair of languages, or it would not translate.
    known = [name for name in getattr(network.config, "task_specific_params", None) or () if "_to_" in name]
    if task.startswith("translation_") and known and task not in known:
        raise LoadError(f"task: {path} knows {quote_all(known)}, and not {task}")
    import transformers

    library: Any = transformers
    tokenizer = library.AutoTokenizer.from_pretrained(path, **OFFLINE)
    model = TextPipeline(_pipeline(library, task, network, tokenizer, device), device)
    # A reranker has one label, and its folder need not say that it was trained on pairs.
    model.is_scorer = task_family(task) == "text-classification" and network.config.num_labels == 1
    model.may_take_pairs = model.is_scorer and not asked_task(deployment)
    model.loader = f"huggingface ({task})"
    return model


def _pipeline(library: Any, task: str, network: Any, tokenizer: Any, device: Device) -> object:
    """The pipeline from transformers, or ours for a task that version 5 has dropped."""
    if not library.__version__.startswith("4."):
        if task == "question-answering":
            from ..models.huggingface.text.answering import Answering

            return Answering(network, tokenizer, task=task, device=device)
        if TASKS[task_family(task)][0] == "AutoModelForSeq2SeqLM":
            from ..models.huggingface.text.seq2seq import Seq2Seq

            return Seq2Seq(network, tokenizer, task, device)
    return library.pipeline(task, network, tokenizer=tokenizer, device=device, trust_remote_code=False)


def task_of(architectures: list[str]) -> str | None:
    for task, (_, endings) in TASKS.items():
        if any(name.endswith(endings) for name in architectures):
            return task
    return None


def infer_task(path: Path) -> str:
    architectures = read_config(path / "config.json").get("architectures") or []
    if task := task_of(architectures):
        return task
    raise LoadError(
        f"no text task is known for the architectures in {path} ({quote_all(architectures)}): "
        f"set handler.task to one of {', '.join(TASKS)}, or write a model_fn"
    )
