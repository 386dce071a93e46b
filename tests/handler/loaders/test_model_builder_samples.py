"""What an estimator knows wins over what a sample suggests."""

import hashlib
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from mimeserve.handler.loaders.serve_pkl.unpickling import SchemaBuilder
from mimeserve.testing import Client
from tests.support.models import CSV, JSON

FRAME = pd.DataFrame({"a": [1.5, 3, 4], "b": [2.0, 5, 1]})


@pytest.mark.parametrize("sample", [[[1, 2]], np.array([[1, 2]]), np.ones((1, 2)), FRAME.astype(int)])
def test_an_estimator_keeps_its_names_and_floats(tmp_path, sample):
    estimator, schema = Ridge().fit(FRAME, [1, 2, 3]), SchemaBuilder.__new__(SchemaBuilder)
    vars(schema).update(sample_input=sample, sample_output=[1.0])
    content = pickle.dumps((estimator, schema))
    (tmp_path / "serve.pkl").write_bytes(content)
    (tmp_path / "metadata.json").write_text(json.dumps({"sha256_hash": hashlib.sha256(content).hexdigest()}))
    expected = estimator.predict(FRAME[:1])
    with Client(tmp_path) as client:
        for body, kind in (("b,a\n2,1.5\n", CSV), ('[{"b": 2, "a": 1.5}]', JSON), ("[[1.5, 2]]", JSON)):
            assert client.post(body, kind).json() == pytest.approx(expected)
        assert client.post("[1.5, 2]", JSON).json() == pytest.approx(expected[0])


@pytest.mark.parametrize("sample", [np.ones((1, 2)), FRAME])
def test_probabilities_and_kept_columns(tmp_path, sample):
    estimator, schema = LogisticRegression().fit(FRAME, list("xyx")), SchemaBuilder.__new__(SchemaBuilder)
    vars(schema).update(sample_input=sample, sample_output=pd.DataFrame({"class": ["x"]}))
    content = pickle.dumps((estimator, schema))
    (tmp_path / "serve.pkl").write_bytes(content)
    (tmp_path / "metadata.json").write_text(json.dumps({"sha256_hash": hashlib.sha256(content).hexdigest()}))
    first, second = map(pytest.approx, estimator.predict_proba(FRAME[:1])[0])
    with Client(tmp_path) as client:
        reply = client.post("id,b,a\n007,2,1.5\n", CSV, f"{JSON}; keep=id; output=probabilities")
        assert reply.json() == [{"id": "007", "probability_x": first, "probability_y": second}]
        reply = client.post("id,b,a\n007,2,1.5\n", CSV, f"{JSON}; keep=id")
        assert reply.json() == [{"id": "007", "class": estimator.predict(FRAME)[0]}]
