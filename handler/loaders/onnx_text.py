"""An ONNX graph with a configuration and a tokenizer, as Optimum and sentence-transformers export it."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from ...serializers.errors import Misfit
from ..common.errors import LoadError, log
from ..models.base import Device, Input, Model
from ..models.huggingface.texts import GENERATING, task_family
from ..models.networks.onnx import Session
from ..usercode.hooks import Hooks
from . import huggingface, sentences
from .base import Deployment
from .packages import explaining_failure
from .pretrained import OFFLINE, asked_task

_VARIANT = re.compile(r"model([-_.].*)?\.onnx")
_GENERATION = (
    "mimeserve does not generate text with ONNX graphs: serve the model's safetensors weights, or write a "
    "model_fn and a predict_fn"
)


def folder_of(graph: Path, root: Path) -> Path | None:
    """The folder within `root` that has this graph's configuration and tokenizer, if any does."""
    folders = graph.parents[: 2 if graph.parent.name == "onnx" else 1] if graph.suffix == ".onnx" else ()
    inside = (folder for folder in reversed(folders) if folder.is_relative_to(root))
    return next(filter(_describes_text_model, inside), None)


def recognises(path: Path) -> bool:
    """Whether the folder describes a text model, and has no torch weights for it."""
    return _describes_text_model(path) and not huggingface.recognises(path)


def graphs_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.onnx")) or sorted(folder.glob("onnx/*.onnx"))


def choose(graphs: list[Path], root: Path) -> Path:
    """model.onnx is the model if the others are named as its quantized or optimized variants."""
    found = [path for path in graphs if path.name == "model.onnx" or len(graphs) == 1]
    if found and all(path == found[0] or _VARIANT.fullmatch(path.name) for path in graphs):
        return found[0]
    names = ", ".join(str(path.relative_to(root)) for path in graphs)
    if any(path.name.startswith("decoder_") for path in graphs):
        raise LoadError(f"{root} has {names}, and {_GENERATION}")
    raise LoadError(f"{root} has {names}: choose one with handler.model_file")


def with_tokenizer(session: Model, graph: Path, deployment: Deployment) -> Model:
    """The model that takes text, if the graph is one. A request of token ids still reaches the graph."""
    assert isinstance(session, Session)
    root, settings = deployment.folder.path, deployment.settings
    if (folder := folder_of(graph, root)) is None or "input_ids" not in session.inputs:
        if settings.pooling or settings.task:
            lacking = "an input named input_ids" if folder else "a config.json and a tokenizer beside it"
            name = "pooling" if settings.pooling else "task"
            raise LoadError(f"the setting {name} would go unused: to take text, {graph.name} needs {lacking}")
        return session
    # A graph in the folder itself, or one that was named, is a whole model even with no tokenizer.
    may_be_bare = (graph.parent == root or settings.model_file) and not asked_task(deployment)
    if may_be_bare and _is_set_up_for_arrays(deployment):
        return session
    try:
        with explaining_failure(graph):
            model = _load(session, folder, deployment)
    except LoadError as error:
        if not may_be_bare:
            raise
        log.warning("mimeserve: %s takes token ids, and no text: %s", graph.name, error)
        session.transform = partial(_refuse_text, str(error).replace(str(root), "the model's folder"))
        return session
    model.loader, model.bare = f"onnx, {model.loader}", session
    return model


def _describes_text_model(folder: Path) -> bool:
    config = folder / "config.json"
    return config.is_file() and b'"model_type"' in config.read_bytes() and huggingface.has_tokenizer(folder)


def _is_set_up_for_arrays(deployment: Deployment) -> bool:
    """Whether code or settings expect the session, or its arrays."""
    folder, settings = deployment.folder, deployment.settings
    has_code = deployment.hooks != Hooks() or folder.handler or folder.program()
    return bool(
        has_code or settings.input or settings.output or settings.top_k or settings.logits is not None
    )


def _refuse_text(reason: str, given: Input) -> Input:
    data = given.value.data
    if isinstance(data[0] if isinstance(data, list) and data else data, str):
        raise Misfit("input.names", f"expected token ids, found text, which this model cannot take: {reason}")
    return given


def _load(session: Session, folder: Path, deployment: Deployment) -> Model:
    from ..models.huggingface.text.graph import POOLED

    asked = asked_task(deployment)
    is_described = sentences.records_modules(folder)
    task = asked or ("" if is_described else huggingface.infer_task(folder))
    wants_vectors = task == sentences.EMBEDDING or (not asked and task == "feature-extraction")
    is_pooled = wants_vectors and not (is_described or deployment.settings.pooling)
    if is_pooled and POOLED not in session.outputs:
        raise LoadError(
            f"{folder} does not record how its tokens' states become one vector: set handler.pooling as the "
            "model's card says, such as mean+normalize or cls"
        )
    if is_pooled:
        deployment = deployment.with_settings(pooling=("cls",))
    deployment = deployment._replace(read_network=partial(_network, session, is_pooled))
    loader = sentences if is_described or wants_vectors or task in sentences.TASKS else huggingface
    model: Model = loader.load(folder, deployment)
    return model


def _network(session: Session, is_pooled: bool, path: Path, class_name: str, task: str, _: Device) -> Any:
    if task_family(task) in GENERATING:
        raise LoadError(f"{path} is a model for {task}, and {_GENERATION}")
    import torch
    import transformers

    from ..models.huggingface.text.graph import stand_in

    config = transformers.AutoConfig.from_pretrained(path, **OFFLINE)
    with torch.device("meta"):  # which allocates no weights
        network = getattr(transformers, class_name).from_config(config, trust_remote_code=False)
    return stand_in(network, session, task_family(task), is_pooled)
