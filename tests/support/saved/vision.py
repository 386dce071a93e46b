"""A Hugging Face segmenter, against its pipeline."""

import io
from base64 import b64decode

from . import Exchange


def pixels_of(file):
    import numpy as np
    from PIL import Image

    return np.array(Image.open(io.BytesIO(file)))


def assert_same_segments(found, expected):
    import numpy as np

    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert ours | {"mask": None} == theirs | {"mask": None}
        np.testing.assert_array_equal(pixels_of(b64decode(ours["mask"])), theirs["mask"], strict=True)


def assert_same_classes(reply, expected):
    import numpy as np

    classes = pixels_of(reply.body)
    assert reply.content_type == "image/png"
    assert len(expected) > 1
    for segment in expected:
        np.testing.assert_array_equal(
            (classes == int(segment["label"].removeprefix("LABEL_"))) * 255, segment["mask"]
        )


def segformer(folder):
    import transformers as hf

    from tests.support.media_models import PICTURES, pillow_processor, png, save_model

    sizes = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "sr_ratios": [1] * 4}
    config = hf.SegformerConfig(decoder_hidden_size=8, num_labels=5, initializer_range=0.3, **sizes)
    processor = pillow_processor("Segformer")(size={"height": 32, "width": 32})
    save_model(folder, hf.SegformerForSemanticSegmentation, config, processor)
    file, expected = png(PICTURES[0]), hf.pipeline("image-segmentation", folder)(PICTURES[0])
    return [
        Exchange(file, "image/png", None, lambda reply: assert_same_segments(reply.json(), expected)),
        Exchange(file, "image/png", "image/png", lambda reply: assert_same_classes(reply, expected)),
    ]


CASES = {"segformer": segformer}
