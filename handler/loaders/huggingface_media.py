"""A folder written by `save_pretrained`, with a processor of pictures or sound."""

from pathlib import Path
from typing import Any

from ..common.errors import LoadError
from ..media.huggingface.base import MediaPipeline
from ..models.base import Model
from . import huggingface, sentences
from .base import Deployment
from .lora import refuse_other_adapters
from .pretrained import OFFLINE, asked_task, load_network, read_config

PATTERNS = ()
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_SPEECH, _EMBEDDINGS = "automatic-speech-recognition", "image-feature-extraction"
_SEGMENTS = "image-segmentation"
_UNREAD = r"(masked_spec_embed|mask_token|num_batches_tracked)$"  # only training reads these
# Each task's model class, and the parts of the names of the architectures that imply the task.
_OF_PICTURES = {
    "image-classification": ("AutoModelForImageClassification", ("ForImageClassification",)),
    "object-detection": ("AutoModelForObjectDetection", ("ForObjectDetection",)),
    _SEGMENTS: ("AutoModelForSemanticSegmentation", ("Segmentation",)),
    _EMBEDDINGS: ("AutoModel", ()),
}
_OF_SOUND = {
    _SPEECH: ("AutoModelForCTC", ("ForCTC", "WhisperForConditionalGeneration")),
    "audio-classification": (
        "AutoModelForAudioClassification",
        ("ForAudioClassification", "ForSequenceClassification"),
    ),
}


def recognises(path: Path) -> bool:
    return huggingface.recognises(path) and any((path / name).is_file() for name in _PROCESSORS)


def load(path: Path, deployment: Deployment) -> Model:
    if sentences.recognises(path) and not sentences.is_served_as_pipeline(path, deployment):
        return sentences.load(path, deployment)
    task = asked_task(deployment) or _infer_task(path)
    if task not in _OF_PICTURES and task not in _OF_SOUND:
        return huggingface.load(path, deployment)
    from ..models.tensors import default_device

    refuse_other_adapters(path, deployment)
    device = deployment.device or default_device()
    model = (_of_pictures if task in _OF_PICTURES else _of_sound)(path, task, device)
    if top_k := deployment.settings.top_k:
        if "top_k" not in model.parameters:
            raise LoadError(f"the setting top_k would go unused, since {task} does not rank labels")
        model.defaults = {"top_k": top_k}
    model.loader = f"huggingface ({task})"
    return model


def _infer_task(path: Path) -> str:
    architectures = read_config(path / "config.json").get("architectures") or []
    has_rate = any(b'"sampling_rate"' in file.read_bytes() for file in path.glob("*processor_config.json"))
    for task, (_, parts) in (_OF_SOUND if has_rate else _OF_PICTURES).items():
        if any(part in name for part in parts for name in architectures):
            return task
    is_bare = any(name.endswith("Model") for name in architectures)
    has_tokenizer = any(any(path.glob(pattern)) for pattern in ("tokenizer*", "vocab.*", "*.model", "*.spm"))
    return _EMBEDDINGS if is_bare and not (has_rate or has_tokenizer) else ""


def _of_pictures(path: Path, task: str, device: Any) -> MediaPipeline:
    from ..media.huggingface.pictures import ObjectDetector, PictureClassifier, PictureEmbedder
    from ..media.huggingface.segments import Segmenter

    name = _segmenter_class(path) if task == _SEGMENTS else _OF_PICTURES[task][0]
    try:
        network = load_network(path, name, task, device, _UNREAD)
    except LoadError:  # a classifier's files have no pooler, so drop it rather than use random weights
        network = load_network(path, name, task, device, rf"{_UNREAD}|^pooler\.")
        network.pooler = None
    if network.main_input_name != "pixel_values":
        raise LoadError(f"a {type(network).__name__} takes more than a picture, so it needs a predict_fn")
    kinds = {_EMBEDDINGS: PictureEmbedder, "object-detection": ObjectDetector, _SEGMENTS: Segmenter}
    kind = kinds.get(task, PictureClassifier)
    return kind(_pipeline(path, task, network, device, image_processor="AutoImageProcessor"), device)


def _segmenter_class(path: Path) -> str:
    """Four of the library's automatic classes share this task, so the folder's own class is used."""
    architectures = read_config(path / "config.json").get("architectures") or []
    return next((name for name in architectures if name.endswith("Segmentation")), _OF_PICTURES[_SEGMENTS][0])


def _of_sound(path: Path, task: str, device: Any) -> MediaPipeline:
    import soundfile  # noqa: F401  # so that it is missed now, and not at the first request
    import soxr  # noqa: F401

    from ..media.huggingface.sounds import Ctc, SoundClassifier, SoundPipeline, Whisper

    kind: type[SoundPipeline] = SoundClassifier
    parts, name = {"feature_extractor": "AutoFeatureExtractor"}, _OF_SOUND[task][0]
    if task == _SPEECH:
        kind, parts["tokenizer"] = Ctc, "AutoTokenizer"
        if read_config(path / "config.json")["model_type"] == "whisper":
            kind, name = Whisper, "AutoModelForSpeechSeq2Seq"
    network = load_network(path, name, task, device, _UNREAD)
    return kind(_pipeline(path, task, network, device, **parts), device)


def _pipeline(path: Path, task: str, network: Any, device: Any, **classes: str) -> Any:
    import transformers

    library: Any = transformers
    parts = {part: getattr(library, name).from_pretrained(path, **OFFLINE) for part, name in classes.items()}
    return library.pipeline(task, network, device=device, trust_remote_code=False, **parts)
