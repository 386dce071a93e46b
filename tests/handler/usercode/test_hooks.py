import pytest

from mimeserve import RequestError, decode
from mimeserve.handler.common.errors import LoadError
from tests.support.cases import BODY
from tests.support.models import CSV, JSON, NPY, ROWS, SCORES, check_error, linear, npy


def test_predict_fn_gets_what_the_toolkit_gives(serve):
    client = serve(linear(), "def predict_fn(data, model): return [str(data.dtype), list(data.shape)]")
    assert client.post("[[1,2]]", JSON).json() == ["torch.float32", [1, 2]]
    assert client.post("1,2", CSV).json() == ["torch.float32", [1, 2]]
    assert client.post(npy([1], "i2"), NPY).json() == ["torch.int16", [1]]


def test_a_side_that_a_hook_owns_is_not_negotiated(serve):
    client = serve(
        linear(),
        """
        import torch
        def input_fn(body, content_type):
            assert (type(body), content_type) == (bytearray, "Weird/Type")
            return torch.tensor([list(body)], dtype=torch.float32)
        def output_fn(prediction, accept):
            return f"{accept} {prediction.tolist()}"
        """,
    )
    reply = client.post(b"\1\2\3", "Weird/Type", "a/b")
    assert (reply.content_type, reply.body) == ("a/b", b"a/b [[321.0, 6.0]]")


@pytest.mark.parametrize(
    ("result", "accept", "content_type", "body"),
    [
        ("b'x', 'a/b; c=d'", CSV, "a/b; c=d", b"x"),
        ("'é'", None, JSON, "é".encode()),
        ("{'a': 1}", CSV, JSON, b'{"a":1}'),
        ("'[1]'", "text/html, */*", JSON, b"[1]"),
        ("bytearray(b'1')", "text/csv, application/json", CSV, b"1"),
    ],
)
def test_what_transform_fn_may_return(serve, result, accept, content_type, body):
    client = serve(linear(), f"def transform_fn(model, body, content_type, accept): return {result}")
    reply = client.post("1", JSON, accept)
    assert (reply.status, reply.content_type, reply.body) == (200, content_type, body)


@pytest.mark.parametrize("parameters", ["ctx", "ctx=None", "*, context"])
def test_a_hook_may_take_the_context(serve, parameters):
    code = f"""
        def predict_fn(data, model, {parameters}):
            own = {"context" if "*" in parameters else "ctx"}
            own.set_response_header(0, "X-Echo", own.get_request_header(0, "X-Say"))
            own.set_response_status(202, "é", 0)
            return model(data)
        """
    reply = serve(linear(), code).post(BODY, JSON, headers={"X-Say": "hi"})
    assert (reply.status, reply.headers["x-echo"], reply.json()) == (202, "hi", SCORES)


@pytest.mark.parametrize(
    ("hook", "statement", "status", "type"),
    [
        ("input_fn", "raise ValueError('é')", 400, "hook.unreadable"),
        ("input_fn", "raise MemoryError", 500, "server.failed"),
        ("input_fn", "raise UnsupportedFormatError(b)", 415, "media.unsupported"),
        ("output_fn", "raise UnsupportedFormatError(b)", 406, "media.not_acceptable"),
        ("output_fn", "return object()", 500, "server.failed"),
        ("output_fn", "return b'', 'é/é'", 500, "server.failed"),
        ("predict_fn", "raise ValueError('bad batch size')", 500, "server.failed"),
        ("predict_fn", "raise SystemExit(1)", 500, "server.failed"),
        ("predict_fn", "return object()", 500, "server.failed"),
        ("predict_fn", "return b(a[:, :2])", 422, "model.refused"),
        ("predict_fn", "raise RequestError('no')", 422, "request.rejected"),
        ("predict_fn", "raise RequestError('no', status=200)", 500, "server.failed"),
        ("predict_fn", "raise PredictionException('wrong shape', 409)", 409, "request.rejected"),
        ("predict_fn", "raise GenericInferenceToolkitError(403, 'no')", 403, "request.rejected"),
    ],
)
def test_whose_fault(serve, hook, statement, status, type):
    code = f"""
        from mimeserve import RequestError
        from sagemaker_inference.errors import *
        from ts.utils.util import PredictionException
        def {hook}(a, b): {statement}
        """
    check_error(serve(linear(), code).post(BODY, JSON), status, type)


@pytest.mark.parametrize(
    "code",
    [
        "from mimeserve.sagemaker import model_fn, transform_fn",
        "from mimeserve.sagemaker import input_fn, output_fn\n"
        "def predict_fn(data, model): return model(data)",
        "from mimeserve import sagemaker\n"
        "def model_fn(path): return sagemaker.model_fn(path)\n"
        "def transform_fn(m, b, t, a, context): return sagemaker.transform_fn(m, b, t, a, context)",
        "from mimeserve import sagemaker\n"
        "def input_fn(body, content_type): return sagemaker.input_fn(body, content_type)\n"
        "def output_fn(prediction, accept): return sagemaker.output_fn(prediction, accept)",
    ],
)
def test_our_own_hooks_work_under_our_handler(serve, code):
    client = serve(linear(), code)
    assert client.post(npy(ROWS, "f4"), NPY, CSV).body == b"321.0,6.0\n654.0,15.0\n"
    check_error(client.post("1,2,3\n4,x,6", CSV), 400, "csv.not_a_number")


def test_models_share_no_modules_and_no_formats(serve):
    code = """
        import mimeserve
        class Own(mimeserve.Serializer):
            media_type = "text/x-own"
            def decode(self, body, options):
                assert type(body) is bytes
                import sibling
                return [sibling.NUMBER, 0, 0]
        mimeserve.registry.register(Own())
        """
    clients = [serve(linear(), code, code__sibling_py=f"NUMBER = {number}") for number in (1, 2)]
    assert [client.post("x", "text/x-own").json()[0] for client in clients * 2] == [1, 2, 1, 2]
    check_error(serve(linear()).post("x", "text/x-own"), 415, "media.unsupported")
    with pytest.raises(RequestError):
        decode("x", "text/x-own")


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ({"inference": ""}, "model_fn"),
        ({"inference": "import nowhere"}, r"importing .*inference.py failed: .*'nowhere'"),
        ({"inference": "def model_fn(path): open('gone')"}, "model_fn failed: FileNotFoundError"),
        ({"inference": "def model_fn(): pass"}, r"must take \(model_dir\)"),
        ({"inference": "def model_fn(path): return {}"}, "add a predict_fn"),
        ({"inference": "def transform_fn(a, b, c, d): pass\ndef input_fn(a, b): pass"}, "keep one kind"),
        ({"model_pt": "not a model"}, "model.pt"),
        ({"config": {"handler": {"nonfinit": "null"}}}, r"handler.nonfinit is not a setting. Did you mean"),
        ({"config": {"handler": {"tf32": "perhaps"}}}, "handler.tf32: expected true or false"),
        ({"handler_py": "def handle(data, context): raise OSError('no vocabulary')"}, "no vocabulary"),
    ],
)
def test_load_errors(serve, folder, message):
    with pytest.raises(LoadError, match=message):
        serve(**folder)


def test_the_environment_overrides_the_file(serve, monkeypatch):
    monkeypatch.setenv("MIMESERVE_NONFINITE", "literal")
    assert serve(linear(), config={"handler": {"nonfinite": None}}).post("[NaN,0,0]").body == b"[NaN,NaN]"
    monkeypatch.setenv("MIMESERVE_NONSENSE", "1")
    with pytest.raises(LoadError, match="MIMESERVE_NONSENSE"):
        serve(linear())
