"""Tiny segmenters, against transformers' own pipeline."""

import json

import transformers as hf

from mimeserve.testing import Client
from tests.support.media_models import PICTURES, pillow_processor, png, save_model
from tests.support.models import JSON, check_error, make_folder
from tests.support.pictures import picture, text
from tests.support.saved.vision import assert_same_classes, assert_same_segments, pixels_of, segformer

PNG = "image/png"


def as_json(pictures, **parameters):
    return json.dumps({"inputs": [text(png(each)) for each in pictures], "parameters": parameters})


def test_a_semantic_model(tmp_path):
    exchanges = segformer(tmp_path)
    direct = hf.pipeline("image-segmentation", tmp_path)
    with Client(make_folder(tmp_path, config={"handler": {"max_elements": 20_000}})) as client:
        for body, content_type, accept, check in exchanges:
            check(client.post(body, content_type, accept))
        for found, each in zip(client.post(as_json(PICTURES), JSON).json(), PICTURES, strict=True):
            assert_same_segments(found, direct(each))
        assert_same_classes(client.post(as_json(PICTURES[:1]), JSON, PNG), direct(PICTURES[0]))
        # The scores of all five classes would pass the limit.
        assert pixels_of(client.post(picture(100, 150), PNG, PNG).body).shape == (100, 150)
        check_error(client.post(as_json(PICTURES), JSON, PNG), 406, "output.unavailable")
        check_error(client.post(as_json(PICTURES, subtask="panoptic"), JSON), 422, "input.parameters")


def test_no_png_of_a_cropped_picture(tmp_path):
    segformer(tmp_path)
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    pillow_processor("MobileViT")(**sizes).save_pretrained(tmp_path)
    with Client(tmp_path) as client:
        assert pixels_of(client.post(picture(50, 50), PNG, PNG).body).shape == (50, 50)
        check_error(client.post(picture(40, 60), PNG, PNG), 406, "output.unavailable", "cropped")
        assert client.post(picture(40, 60), PNG, f"{PNG}, {JSON}").content_type == JSON


def test_a_model_of_queries(tmp_path):
    backbone = hf.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_features=[f"stage{n}" for n in range(1, 5)]
    )
    sizes = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32)
    layers = {
        "encoder_layers": 1,
        "decoder_layers": 2,
        "encoder_feedforward_dim": 8,
        "num_attention_heads": 2,
    }
    config = hf.Mask2FormerConfig(
        backbone_config=backbone, num_queries=6, num_labels=4, init_std=1.0, **sizes, **layers
    )
    processor = pillow_processor("Mask2Former")(size={"height": 64, "width": 64})
    save_model(tmp_path, hf.Mask2FormerForUniversalSegmentation, config, processor)
    direct, sent = hf.pipeline("image-segmentation", tmp_path), PICTURES[:1]
    low = {"threshold": 0.0, "overlap_mask_area_threshold": 0.0}
    with Client(make_folder(tmp_path, config={"handler": {"max_elements": 20_000}})) as client:
        for parameters in (low, {"subtask": "instance", **low}, {"subtask": "semantic"}):
            (found,) = client.post(as_json(sent, **parameters), JSON).json()
            assert_same_segments(found, direct(sent[0], **parameters))
        assert pixels_of(client.post(as_json(sent, subtask="semantic"), JSON, PNG).body).shape == (40, 60)
        check_error(client.post(as_json(sent), JSON, PNG), 406, "output.unavailable", "semantic")
        large = as_json([sent[0].resize((150, 100))], subtask="semantic")
        check_error(client.post(large, JSON), 413, "limit.elements", "4 masks")
