"""What the stock toolkit answers correctly, mimeserve answers with the same values."""

import io
import json
import os
import sys
from contextlib import nullcontext
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
import torch
from sagemaker_inference.transformer import Transformer
from sagemaker_pytorch_serving_container.default_pytorch_inference_handler import (
    DefaultPytorchInferenceHandler,
)
from ts.context import Context, RequestProcessor

from mimeserve.archives.packaging import stage
from mimeserve.testing import Client
from tests.support.servers import Reply, sagemaker_container

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
ROWS = np.array([[0.1, 2.5, -3.0], [4.25, 1e-3, 6.5]], dtype=np.float32)
np.save(_buffer := io.BytesIO(), ROWS)
BODIES = {
    JSON: json.dumps(ROWS.tolist()).encode(),
    CSV: b"0.1,2.5,-3.0\n4.25,0.001,6.5\n",
    NPY: _buffer.getvalue(),
}
REQUESTS = list(product(BODIES, [JSON, CSV, NPY, "*/*", None]))
HEADERS = {"X-Amzn-SageMaker-Custom-Attributes": "7"}
SETTINGS = {"SAGEMAKER_PROGRAM": "entry.py", "SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT": CSV}

# Each hook leaves a mark on the reply, so one that is skipped, repeated or given other arguments shows.
PRELUDE = """
import json, os, torch
from sagemaker_inference import decoder
from parity_sibling import OFFSET
calls = []

def attribute(context):
    return int(context.get_request_header(0, "X-Amzn-SageMaker-Custom-Attributes")) if context else 0

def note(hook, model_dir, context):
    assert os.path.isfile(f"{model_dir}/model.pt")
    assert context is None or context.system_properties["model_dir"] == str(model_dir)
    calls.append(hook)

context = None
"""
HOOKS = {
    "pre_model_fn": """(model_dir{}):
    note("pre_model_fn", model_dir, context)""",
    "model_fn": """(model_dir{}):
    note("model_fn", model_dir, context)
    model = torch.jit.load(os.path.join(model_dir, "model.pt"))
    model.bias.data += OFFSET * len(calls)
    return model""",
    "model_warmup_fn": """(model_dir, model{}):
    note("model_warmup_fn", model_dir, context)
    model.weight.data *= 1 + len(calls)""",
    "input_fn": """(body, content_type{}):
    data = torch.tensor(decoder.decode(body, content_type), dtype=torch.float32)
    return data + len(type(body).__name__) + len(content_type) + attribute(context)""",
    "predict_fn": """(data, model{}):
    assert (type(data), data.dtype) == (torch.Tensor, torch.float32)
    return model(data).detach() * OFFSET + attribute(context)""",
    "output_fn": """(prediction, accept{}):
    return json.dumps([prediction.tolist(), str(prediction.dtype), accept, attribute(context), calls])""",
    "transform_fn": """(model, body, content_type, accept{}):
    seen = [repr(body), content_type, accept, attribute(context), model.bias.tolist(), calls]
    return json.dumps(seen), "application/x-seen" """,
}
LOADING = ("pre_model_fn", "model_fn", "model_warmup_fn")
STAGES = ("input_fn", "predict_fn", "output_fn")
HOOK_SETS = [
    *((hook,) for hook in HOOKS if hook != "pre_model_fn"),
    ("input_fn", "predict_fn"),
    ("input_fn", "output_fn"),
    ("predict_fn", "output_fn"),
    LOADING,
    (*LOADING, *STAGES),
    (*LOADING, "transform_fn"),
]


def model_folder(folder, hooks=(), with_context=False, program="inference.py"):
    torch.manual_seed(0)
    folder.mkdir()
    torch.jit.script(torch.nn.Linear(3, 2)).save(folder / "model.pt")
    if hooks:
        extra = ", context" if with_context else ""
        functions = [f"def {hook}{HOOKS[hook].format(extra)}\n" for hook in hooks]
        (folder / "code").mkdir()
        (folder / "code" / program).write_text("\n".join([PRELUDE, *functions]))
        (folder / "code/parity_sibling.py").write_text("OFFSET = 3\n")
    return folder


def values(reply):
    """As float32, which the model gave: the toolkit widens it to float64, and mimeserve does not."""
    if reply.content_type == NPY:
        return np.load(io.BytesIO(reply.body)).astype(np.float32).tolist()
    if reply.content_type == CSV:
        return np.loadtxt(io.BytesIO(reply.body), delimiter=",", dtype=np.float32, ndmin=2).tolist()
    return np.array(json.loads(reply.body), dtype=np.float32).tolist()


def answers(post, hooks):
    """The type and content of the reply to each request. What a user's hook wrote is compared as bytes."""
    users_bytes = "output_fn" in hooks or "transform_fn" in hooks
    found = {}
    for content_type, accept in REQUESTS:
        reply = post(BODIES[content_type], content_type=content_type, accept=accept, headers=HEADERS)
        assert reply.status == 200, (content_type, accept, reply.body)
        found[content_type, accept] = (reply.content_type, reply.body if users_bytes else values(reply))
    return found


@pytest.mark.parametrize(
    ("hooks", "with_context", "env"),
    [((), False, {}), ((*LOADING, *STAGES), True, SETTINGS)],
    ids=["bare TorchScript", "every hook, with the container's variables"],
)
def test_on_a_running_server(multi_model, tmp_path, hooks, with_context, env):
    folder = model_folder(tmp_path / "stock", hooks, with_context, "entry.py")
    stage(folder, tmp_path / "ours", name="ours")
    own = sagemaker_container(env={"SAGEMAKER_MULTI_MODEL": "true", **env}) if env else None
    with (
        own or nullcontext(multi_model) as server,
        server.model("stock", folder) as stock,
        server.model("ours", tmp_path / "ours") as ours,
    ):
        assert answers(ours.post, hooks) == answers(stock.post, hooks)


def post_to_transformer(transformer, context, body, content_type, accept, headers):
    headers = {"Content-Type": content_type, **({"Accept": accept} if accept else {}), **headers}
    context.request_processor = [RequestProcessor(headers)]
    [reply] = transformer.transform([{"body": bytearray(body)}], context)
    status = context.get_response_status(0)[0]
    reply_headers = {"Content-Type": context.get_response_content_type(0)}
    return Reply(status, reply_headers, reply.encode() if isinstance(reply, str) else reply)


def stock_answers(folder, hooks):
    context = Context("model", str(folder), {}, 1, None, "0.12.0")
    transformer = Transformer(DefaultPytorchInferenceHandler())
    forget_user_modules()
    try:
        with patch.object(sys, "path", [str(folder / "code"), *sys.path]):
            transformer.validate_and_initialize(str(folder), context)
            return answers(partial(post_to_transformer, transformer, context), hooks)
    finally:
        forget_user_modules()


def forget_user_modules():
    """The toolkit expects a process of its own, and would take another model's modules for this one's."""
    for module in ("inference", "entry", "parity_sibling"):
        sys.modules.pop(module, None)


@pytest.mark.parametrize(("with_context", "env"), [(False, {}), (True, {}), (False, SETTINGS)])
@pytest.mark.parametrize("hooks", HOOK_SETS, ids="+".join)
def test_in_process(tmp_path, hooks, with_context, env):
    folder = model_folder(
        tmp_path / "model", hooks, with_context, env.get("SAGEMAKER_PROGRAM", "inference.py")
    )
    with patch.dict(os.environ, env):
        expected = stock_answers(folder, hooks)
        with Client(folder) as client:
            assert answers(client.post, hooks) == expected
