"""Text models in ONNX, laid out as Optimum and sentence-transformers export them."""

import json
import warnings

import numpy as np

from . import Exchange

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def export(folder, name="model.onnx", inputs=INPUTS, outputs=("logits",), finish=None, is_dynamic=True):
    """Put a graph in the place of the folder's weights. `finish` makes its outputs of the network's."""
    import torch
    import transformers

    (architecture,) = json.loads((folder / "config.json").read_text())["architectures"]

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = getattr(transformers, architecture).from_pretrained(
                folder, attn_implementation="eager"
            )

        def forward(self, *arrays):
            found = self.network(**dict(zip(inputs, arrays, strict=True)))
            return finish(found) if finish else found.to_tuple()[: len(outputs)]

    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0]])
    (folder / name).parent.mkdir(exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of tracing
        torch.onnx.export(
            Exported().eval(),
            tuple(mask.clone() for _ in inputs),
            folder / name,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={each: {0: "batch", 1: "sequence"} for each in inputs if is_dynamic},
            dynamo=False,
        )
    (folder / "model.safetensors").unlink()
    return folder


def embedder(folder):
    import onnx
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    from tests.support import sentence_models
    from tests.support.sentence_models import SIZE, TEXTS

    sentence_models.embedder(
        folder, modules.Pooling(SIZE, "max"), modules.Dense(SIZE, 5), modules.Normalize()
    )
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    graph = export(folder, "onnx/model.onnx", outputs=["last_hidden_state"]) / "onnx/model.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="model.onnx_data")
    graph.with_name("model_O4.onnx").write_text("a variant, which is never read")

    def check(reply):
        assert reply.status == 200, reply.body
        np.testing.assert_allclose(reply.json(), expected, atol=1e-5)

    return [Exchange(json.dumps({"inputs": TEXTS}), "application/json", None, check)]


CASES = {"onnx_text": embedder}
