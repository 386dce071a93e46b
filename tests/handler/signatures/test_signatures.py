import json

import numpy as np
import pandas as pd
import pytest
import torch

from mimeserve.handler.common.errors import LoadError
from mimeserve.handler.signatures import from_sample
from tests.support.models import CSV, JSON, NPY, ROWS, SCORES, check_error, linear, npy

TENSOR = {"tensor": {"dtype": "float32", "shape": [-1, 3]}}
PEOPLE = {"columns": {"age": "int64", "city": "str", "income": {"dtype": "float32", "default": 0}}}
TENSORS = {
    "tensors": {
        "ids": {"dtype": "int64", "shape": [-1, -1]},
        "weight": {"dtype": "float32", "shape": [-1, -1]},
        "mask": {"dtype": "bool", "shape": [-1, -1], "default": 1},
    }
}
ECHO = "def model_fn(model_dir): return lambda data: data"


@pytest.fixture
def signed(serve):
    def start(signature, module=None, inference=None):
        return serve(module, inference or (None if module else ECHO), {"handler": {"input": signature}})

    return start


@pytest.mark.parametrize(
    ("body", "content_type", "reply"),
    [
        (npy(ROWS, "i2"), NPY, SCORES),
        ("[1,2,3]", JSON, SCORES[0]),
        ('{"x": [[1,2,3],[4,5,6]]}', JSON, SCORES),
        ('[{"x": [1,2,3]}, {"x": [4,5,6]}]', JSON, SCORES),
        ('{"a": [1,4], "b": [2,5], "c": [3,6]}', JSON, SCORES),
        ("a,b,c\n1,2,3\n4,5,6", CSV, SCORES),
    ],
)
def test_tensor(signed, body, content_type, reply):
    assert signed(TENSOR, linear()).post(body, content_type).json() == reply


@pytest.mark.parametrize(
    ("body", "content_type", "error"),
    [
        ("[[1,2]]", JSON, ("input.shape", "[-1, 3]", "found [1, 2]")),
        ("[1,2,3,4,5,6]", JSON, ("input.shape", "found [6]")),
        ("[]", JSON, ("input.shape", "empty")),
        ("[[1,2,300]]", JSON, ("input.out_of_range", "$[0][2]", "uint8")),
        ("a,b,c\n\n1,2,3\n4,1.9,6", CSV, ("input.not_an_integer", "row 4, column 2", "1.9")),
        ("1,,3", CSV, ("input.not_an_integer", "row 1, column 2", "missing")),
        ('{"a": [1], "b": [1, 2]}', JSON, ("input.names", "'a', 'b'")),
    ],
)
def test_a_misfit_never_reaches_the_model(signed, body, content_type, error):
    client = signed(
        {"tensor": {"dtype": "uint8", "shape": [-1, 3]}}, inference=ECHO.replace(": data", ": 1 / 0")
    )
    check_error(client.post(body, content_type), 422, *error)


def test_int64_stays_exact(signed):
    client = signed({"tensor": {"dtype": "int64", "shape": [-1]}})
    for body, content_type in [("[9007199254740993, 1.0]", JSON), ("9007199254740993\n1.0", CSV)]:
        assert client.post(body, content_type).json() == [9007199254740993, 1]


def test_bfloat16_and_predict_fn(signed):
    client = signed({"tensor": "bfloat16"}, linear(), "def predict_fn(data, model): return str(data.dtype)")
    assert client.post("[1]", JSON).json() == "torch.bfloat16"


def test_an_inferred_signature_never_changes_what_predict_fn_gets(serve):
    code = """
        from sklearn.linear_model import LinearRegression
        def model_fn(model_dir): return LinearRegression().fit([[1, 2], [2, 1]], [1, 2])
        def predict_fn(data, model): return [str(data.dtype), list(data.shape)]
        """
    assert serve(inference=code).post("[1,2,3]", JSON).json() == ["float32", [3]]


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("city,extra,age\n007,x,30\nNA,y,41", CSV),
        (" CITY ,Age,In come\n007,30,0\nNA,41,0", CSV),
        ("30,007,0\n41,NA,0", CSV),
        ("30,007\n41,NA", CSV),
        ('[{"city": "007", "age": 30, "extra": {}}, {"AGE": 41.0, "city": "NA", "income": 0}]', JSON),
        ('{"City": ["007", "NA"], "age": [30, 41]}', JSON),
        ('[[30, "007", 0], [41, "NA", 0]]', JSON),
    ],
)
def test_columns(signed, body, content_type):
    expected = b'[{"age":30,"city":"007","income":0.0},{"age":41,"city":"NA","income":0.0}]'
    assert signed(PEOPLE).post(body, content_type).body == expected


@pytest.mark.parametrize("body", ['{"age": 30, "city": "x"}', '[30, "x", 0]'])
def test_one_record_gets_one_record(signed, body):
    assert signed(PEOPLE).post(body, JSON).json() == {"age": 30, "city": "x", "income": 0}


@pytest.mark.parametrize(
    ("body", "content_type", "error"),
    [
        ("income,other\n1,2", CSV, ("input.names", "missing 'age', 'city'")),
        ("age,city,age\n1,x,2", CSV, ("input.names", "'age' once")),
        ("city,age\nx,1\ny,1.5", CSV, ("input.not_an_integer", "row 3, column 2")),
        ("1,x,2,3", CSV, ("input.shape", "3 columns", "found 4")),
        ('[{"age": 1, "city": "x"}, {"age": 2}]', JSON, ("input.names", "$[1]", "missing 'city'")),
        ('[{"age": 1, "city": 7}]', JSON, ("input.not_text", "$[0].city")),
        ('{"age": [1, 2], "city": ["x"]}', JSON, ("input.shape", "$.city", "2 values")),
        ('{"age": [1, null], "city": ["x", "y"]}', JSON, ("input.not_an_integer", "$.age[1]")),
        ('{"Age": 1, "AGE": 2, "city": "x"}', JSON, ("input.names", "'Age', 'AGE'")),
    ],
)
def test_columns_that_do_not_fit(signed, body, content_type, error):
    check_error(signed(PEOPLE).post(body, content_type), 422, *error)


def test_a_torch_model_gets_columns_in_the_signatures_order(signed):
    client = signed({"columns": {"a": "int64", "b": "float32", "c": "bool"}}, linear())
    assert client.post("c,b,a\nTRUE,2,1", CSV).json() == [[121, 4]]


class Named(torch.nn.Module):
    def forward(self, mask, weight, ids):
        return (ids * weight * mask).sum(1)


class Positional(torch.nn.Module):
    def forward(self, a, b, c):
        return (a * b * c).sum(1) if not a.is_floating_point() else a


@pytest.mark.parametrize("module", [Named, Positional])
def test_tensors(signed, module):
    client = signed(TENSORS, module())
    assert client.post('{"weight": [[0.5, 2]], "ids": [[2, 3]], "extra": 1}', JSON).json() == [7]
    assert client.post('{"weight": [0.5, 2], "ids": [2, 3], "mask": [1, 0]}', JSON).json() == 1
    assert client.post('[{"weight": [1], "ids": [2]}, {"weight": [3], "ids": [4]}]', JSON).json() == [2, 12]
    assert client.post("weight,ids\n1,2\n3,4", CSV).json() == [2, 12]
    check_error(client.post('{"mask": [[1]]}', JSON), 422, "input.names", "missing 'ids', 'weight'")
    check_error(client.post("[[1]]", JSON), 422, "input.names", "'ids', 'weight', 'mask'")
    check_error(
        client.post('{"ids": [[0.5]], "weight": [[1]]}', JSON), 422, "input.not_an_integer", "$.ids[0][0]"
    )
    check_error(client.post('{"ids": [[1], [2]], "weight": [1]}', JSON), 422, "input.shape", "$.weight")


def test_json_schema(signed):
    item = {
        "type": "object",
        "required": ["text", "id"],
        "properties": {"top": {"type": "integer", "default": 3}},
    }
    schema = {
        "$defs": {"item": item},
        "properties": {"items": {"items": {"$ref": "#/$defs/item"}, "maxItems": 1}},
    }
    client = signed({"json": schema})
    reply = client.post('{"Items": [{"TEXT": "a", "id": [1, 2.5]}]}', JSON)
    assert reply.body == b'{"items":[{"text":"a","id":[1,2.5],"top":3}]}'
    check_error(
        client.post('{"items": [{}]}', JSON), 422, "input.schema", "$.items[0]", "missing 'text', 'id'"
    )
    error = check_error(
        client.post('{"items": [{"text": 1, "id": 1, "top": "x"}]}', JSON), 422, "input.schema"
    )
    assert error["location"] == {"path": "$.items[0].top"}
    check_error(client.post('{"items": [1, 2]}', JSON), 422, "input.schema", "maxItems 1, found 2")


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ({"tensor": "float32", "json": {}}, "expected one of"),
        ({"tensor": {"dtype": "float33"}}, "float33"),
        ({"tensor": {"shape": [None, 3]}}, "tensor.shape"),
        ({"columns": {"a": {"type": "int64"}}}, "columns.a.type is not a setting"),
        ({"columns": {"a": {"dtype": "int64", "default": 0.5}}}, "columns.a.default"),
        ({"json": {"type": "thing"}}, "not a JSON Schema"),
    ],
)
def test_a_bad_signature_stops_the_load(signed, signature, message):
    with pytest.raises(LoadError, match=message):
        signed(signature)


@pytest.mark.parametrize(
    ("sample", "signature"),
    [
        (np.zeros((5, 4)), "tensor float64 [-1, 4]"),
        (torch.zeros(1, 7, dtype=torch.int64), "tensor int64 [-1, -1]"),
        ({"x": torch.zeros(2, dtype=torch.bfloat16)}, "tensors x: bfloat16 [-1]"),
        (pd.DataFrame({"a": [1.5], "b": ["x"]}), "columns a: float64, b: str"),
        ("text", "None"),
    ],
)
def test_from_sample(sample, signature):
    assert str(from_sample(sample)) == signature


def test_the_example_runs_at_load(serve):
    code = "seen = []\ndef predict_fn(data, model):\n seen.append(data.tolist())\n return seen"
    client = serve(linear(), code, example_json=json.dumps([[7, 8, 9]]))
    assert client.post("[1]", JSON).json() == [[[7, 8, 9]], [[7, 8, 9]], [1]]
    with pytest.raises(LoadError, match=r"gone\.csv"):
        serve(linear(), config={"handler": {"example": "gone.csv"}})


class Shifted(torch.nn.Module):
    def forward(self, x, scale: float = 1.0, shift: float = 0.0):
        return x * scale + shift


def test_inputs_bind_to_parameters_once(signed):
    optional = {"dtype": "float32", "optional": True}
    client = signed({"tensors": {"data": "float32", "s": optional, "t": optional}}, Shifted())
    assert client.post('{"data": [2], "t": 10}', JSON).json() == [12]
    with pytest.raises(LoadError, match="forward takes 'x', 'scale', 'shift'"):
        signed({"tensors": {"shift": "float32", "data": "float32"}}, Shifted())


@pytest.mark.parametrize(
    "signature",
    [{"columns": dict.fromkeys("abc", dtype)} for dtype in ("float", "int")]
    + [{"tensor": {"shape": [-1, 3]}}],
)
def test_a_dtype_that_is_not_the_tensors_own_is_cast_for_the_model(signed, signature):
    assert signed(signature, linear()).post("1,2,3\n4,5,6", CSV).json() == SCORES


@pytest.mark.parametrize("body", ['[{"a": 1, "b": 2}]', '{"a": [1], "b": [2]}', '{"a": [[1]], "b": [[2]]}'])
def test_inputs_of_one_column(signed, body):
    client = signed({"tensors": {name: {"dtype": "int64", "shape": [-1, 1]} for name in "ab"}})
    assert client.post(body, JSON).json() == {"a": [[1]], "b": [[2]]}


def test_a_line_of_text_is_one_row(signed):
    client = signed({"tensor": {"dtype": "str", "shape": [-1]}})
    assert client.post('good; day\n"a, b"', CSV).json() == ["good; day", "a, b"]
    check_error(client.post("good, day", CSV), 422, "input.shape", "quote")


def test_a_declared_tensor_keeps_an_estimators_names(signed):
    code = """
        import pandas, sklearn.linear_model
        def model_fn(model_dir):
            frame = pandas.DataFrame({"a": [0, 1, 0], "b": [0, 0, 1]})
            return sklearn.linear_model.LinearRegression().fit(frame, [0, 1, 10])
        """
    client = signed({"tensor": {"dtype": "float64", "shape": [-1, 2]}}, inference=code)
    assert client.post("b,a\n2,1", CSV).json() == [pytest.approx(21)]


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ({"columns": {"a": "float32", "b": "int64"}}, "a,b\n,\n1,2\n,\n , \n3,4\n,\n,\n"),
        ({"columns": {"a": "float32", "b": "int64"}}, ";\n1;2\n;\n3;4\n;"),
        ({"tensor": {"dtype": "uint8", "shape": [-1, 2]}}, "1,2\n,\n3,4\n,\n"),
    ],
)
def test_an_empty_row_is_skipped_where_it_cannot_be_missing_values(serve, signature, body):
    client = serve(inference="def model_fn(_): return lambda x: x", config={"handler": {"input": signature}})
    assert client.post(body, CSV, CSV).body.replace(b".0", b"") == b"1,2\n3,4\n"
    assert client.post(body, f"{CSV}; empty_rows=keep").status == 422
    row = body[: body.index("4")].count("\n") + 1
    check_error(
        client.post(body.replace("4", "4.5"), CSV), 422, "input.not_an_integer", f"row {row}, column 2"
    )


def test_text_is_not_read_as_a_number_unless_the_input_is_known_to_be_numeric(serve):
    client = serve(inference="def model_fn(_): return lambda x: x")
    check_error(client.post('[300, "007"]', JSON), 422, "input.not_a_number", "$[1]")
