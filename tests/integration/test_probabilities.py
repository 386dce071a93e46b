"""Probabilities and kept ids, through the real servers."""

import io
import json

import pandas as pd
import pytest
import torch

from mimeserve.archives.packaging import package
from tests.support.models import CSV, JSON, make_folder
from tests.support.servers import AsgiServer

BODY = b"id,a,b\n007,1.10,-2\n9223372036854775807,0,3\n"


@pytest.mark.parametrize("host", ["torchserve", "asgi"])
def test_outputs_and_kept_columns(request, tmp_path, host):
    layer = torch.nn.Linear(2, 2).requires_grad_(False)
    config = {"handler": {"output": ["label", "probabilities"], "keep": ["id"], "logits": True}}
    folder = make_folder(tmp_path / "m", layer, config=config, index_to_name_json='{"0": "no", "1": "yes"}')
    wanted = layer(torch.tensor([[1.1, -2], [0, 3]])).softmax(1)

    def check(endpoint):
        reply = endpoint.post(BODY, CSV, CSV)
        table = pd.read_csv(io.BytesIO(reply.body), dtype={"id": str})
        assert table.to_dict("list") == {
            "id": ["007", str(2**63 - 1)],
            "label": [["no", "yes"][at] for at in wanted.argmax(1)],
            "probability_no": pytest.approx(wanted[:, 0].tolist()),
            "probability_yes": pytest.approx(wanted[:, 1].tolist()),
        }
        rows = json.loads(endpoint.post(BODY, CSV, f"{JSON}; output=probability+label").body)
        assert list(rows[0]) == ["id", "probability", "label"]
        assert endpoint.post(BODY, CSV, f"{JSON}; keep=name").status == 422

    if host == "asgi":
        with AsgiServer(folder) as server:
            return check(server.endpoint())
    package(folder, archive := folder.with_suffix(".mar"))
    with request.getfixturevalue("torchserve").model("outputs", archive) as endpoint:
        return check(endpoint)
