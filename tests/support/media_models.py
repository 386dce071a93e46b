"""Tiny Hugging Face models of pictures and sound, with random weights."""

import io
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from mimeserve.testing import Client

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT = hf.ViTConfig(image_size=32, num_labels=7, initializer_range=0.3, **SMALL)
WAV2VEC2 = hf.Wav2Vec2Config(
    conv_dim=[8] * 7,
    num_conv_pos_embedding_groups=2,
    vocab_size=8,
    num_labels=3,
    initializer_range=0.3,
    **SMALL,
)
WHISPER = hf.WhisperConfig(
    vocab_size=59,  # with a timestamp for each position
    d_model=8,
    max_source_positions=50,
    init_std=0.3,
    begin_suppress_tokens=None,
    decoder_start_token_id=6,
    **{f"{name}_token_id": 5 for name in ("pad", "bos", "eos")},
    **{
        f"{half}coder_{name}": 1 for half in ("en", "de") for name in ("layers", "attention_heads", "ffn_dim")
    },
)
PICTURES = [
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8))
    for seed, size in enumerate([(40, 60), (50, 3), (40, 60)])
]


def png(picture):
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def pillow_processor(name):
    """In transformers 5, the plain name needs torchvision."""
    return getattr(hf, f"{name}ImageProcessorPil", None) or getattr(hf, f"{name}ImageProcessor")


def close_to(results):
    return [each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in results]


def with_script(folder, tmp_path, script):
    folder = shutil.copytree(folder, tmp_path / "model")
    (folder / "code").mkdir()
    (folder / "code" / "inference.py").write_text(script)
    return Client(folder)


def save_model(folder, kind, config, *parts):
    torch.manual_seed(0)
    for part in (kind(config), *parts):
        part.save_pretrained(folder)
    return folder


def save_classifier(folder):
    processor = pillow_processor("ViT")(size={"height": 32, "width": 32})
    return save_model(folder, hf.ViTForImageClassification, VIT, processor)


def save_whisper(folder):
    marks = ["<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]
    with TemporaryDirectory() as files:
        vocabulary = {each: at for at, each in enumerate([*"abcde", *marks])}
        Path(files, "vocab.json").write_text(json.dumps(vocabulary))
        Path(files, "merges.txt").write_text("#version: 0.2\n")
        tokenizer = hf.WhisperTokenizer.from_pretrained(files)
        tokenizer.add_special_tokens({"additional_special_tokens": marks[1:]})
        generation = hf.GenerationConfig(
            decoder_start_token_id=6, eos_token_id=5, pad_token_id=5, no_timestamps_token_id=7, max_length=8
        )
        parts = tokenizer, hf.WhisperFeatureExtractor(chunk_length=1), generation
        return save_model(folder, hf.WhisperForConditionalGeneration, WHISPER, *parts)
