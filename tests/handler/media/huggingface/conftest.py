"""Folders of tiny models, saved once."""

import json

import pytest
import transformers as hf

from tests.support.media_models import WAV2VEC2, save_classifier, save_model, save_whisper


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """`save_model`, into a new folder."""
    return lambda *parts: save_model(tmp_path_factory.mktemp("media"), *parts)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("classifier"))


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def ctc(save, tmp_path_factory):
    vocabulary = tmp_path_factory.mktemp("vocabulary") / "vocab.json"
    vocabulary.write_text(
        json.dumps({each: at for at, each in enumerate(["<pad>", "<s>", "</s>", "<unk>", *"|ABC"])})
    )
    return save(
        hf.Wav2Vec2ForCTC, WAV2VEC2, hf.Wav2Vec2FeatureExtractor(), hf.Wav2Vec2CTCTokenizer(vocabulary)
    )
