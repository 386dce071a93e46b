"""A folder that PEFT saved. Its files are laid over its base model's, and the result loads as one folder."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..common.errors import LoadError
from ..models.base import Model
from ..models.huggingface.texts import TASKS
from . import huggingface, huggingface_media, kept, lora, sentences
from .base import Deployment
from .base_models import is_inside, require_base
from .pretrained import asked_task, read_config

PATTERNS = (*lora.WEIGHTS, *(f"*/{name}" for name in lora.WEIGHTS))
_FEATURES = "feature-extraction"
_TASK_TYPES = {
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "CAUSAL_LM": "text-generation",
    "SEQ_2_SEQ_LM": "text2text-generation",
    "FEATURE_EXTRACTION": _FEATURES,
}
_OF_TOKENIZER = (*huggingface.VOCABULARIES, "tokenizer_config.json", "merges.txt", "*_tokens*.json")
_OF_SENTENCES = ("modules.json", "[0-9]_*", "*sentence_*.json")
# What is taken from a config.json that was saved with the adapter. The rest must fit the base's weights.
_OF_HEAD = (
    *("id2label", "label2id", "problem_type", "pad_token_id"),
    *("sentence_transformers", "sbert_ce_default_activation_function"),
)


def recognises(path: Path) -> bool:
    return lora.has_adapter(path)


def load(path: Path, deployment: Deployment) -> Model:
    kept.leave_to_workers()  # each worker has a temporary folder of its own
    lora.require_peft(path)
    lora.require_whole(path)
    folder = deployment.folder
    base = require_base(path, folder.path)
    if (folder.manifest or folder.environment.is_multi_model) and not is_inside(base, folder.path):
        raise LoadError(
            f"the base model {base} lies outside {folder.path}, but an archive or a multi-model endpoint's "
            "model must hold its own: `mimeserve package` puts it in"
        )
    with TemporaryDirectory() as temporary:
        joined = Path(temporary)
        _join(base, path, joined)
        try:
            return _load_joined(joined, deployment)
        except LoadError as error:
            raise LoadError(str(error).replace(temporary, str(path))) from error


def _load_joined(path: Path, deployment: Deployment) -> Model:
    if huggingface_media.recognises(path):
        return huggingface_media.load(path, deployment)
    if sentences.recognises(path) or asked_task(deployment) in sentences.TASKS:
        return sentences.load(path, deployment)
    return huggingface.load(path, deployment)


def _join(base: Path, adapter: Path, joined: Path) -> None:
    config, own = read_config(base / "config.json"), read_config(adapter / "config.json")
    before = config.get("architectures") or []
    adapter_config = read_config(adapter / lora.CONFIG)
    # Such an adapter has no head, so it leaves that of the weights that it was saved with.
    keeps_head = base == adapter and before and adapter_config.get("task_type") == "FEATURE_EXTRACTION"
    after = before if keeps_head else _architectures(adapter_config, before)
    dropped: list[str] = []
    if huggingface.has_tokenizer(adapter):
        dropped += _OF_TOKENIZER
    if huggingface.task_of(after) not in (huggingface.task_of(before), _FEATURES):
        dropped += _OF_SENTENCES  # the adapter's head takes the place of their pooling
    inherited = (file for file in base.iterdir() if not any(map(file.match, dropped)))
    for name, file in {file.name: file for file in (*inherited, *adapter.iterdir())}.items():
        if name != "config.json":
            (joined / name).symlink_to(file.absolute())
    config |= {key: own[key] for key in _OF_HEAD if key in own} | {"architectures": after}
    (joined / "config.json").write_text(json.dumps(config))


def _architectures(adapter_config: dict[str, Any], of_base: list[str]) -> list[str]:
    """Names that imply the adapter's task. PEFT records either the task or the class that it wrapped."""
    if task := _TASK_TYPES.get(adapter_config.get("task_type") or ""):
        class_name, endings = TASKS[task]
        implied = huggingface.task_of(of_base)
        return of_base if implied and TASKS[implied][0] == class_name else [f"Peft{endings[0]}"]
    wrapped = (adapter_config.get("auto_mapping") or {}).get("base_model_class")
    return [wrapped] if wrapped else of_base
