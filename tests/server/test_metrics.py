"""What /metrics counts."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.server_models import SUMS


def test_metrics(mount):
    app, client = mount(SUMS)
    assert app.wait()
    for body in ("1,2", "1,x", "-2,5", "-2,6"):
        client.post("/ml/invocations", content=body, headers={"Content-Type": "text/csv"})
    client.post("/ml/predictions/other")
    found = [
        (each.name, "/".join(v for k, v in each.labels.items() if "model" not in k), each.value)
        for family in text_string_to_metric_families(client.get("/ml/metrics").text)
        for each in family.samples
    ]
    requests = {labels: value for name, labels, value in found if name == "mimeserve_requests_total"}
    assert requests == {"200/": 1, "400/csv.not_a_number": 1, "409/custom": 2, "404/model.unknown": 1}
    stages = {labels: value for name, labels, value in found if name == "mimeserve_stage_seconds_count"}
    assert stages == {"queue": 4, "decode": 4, "predict": 3, "encode": 1}


def test_a_users_error_type_is_no_label_when_it_is_reworded(mount):
    app, client = mount(SUMS)
    assert app.wait()
    reply = client.post("/ml/invocations", json={"samples": [[-2, 7]]})
    assert (reply.status_code, reply.json()["type"]) == (409, "csv.sent_7")
    assert "sent_7" not in client.get("/ml/metrics").text
