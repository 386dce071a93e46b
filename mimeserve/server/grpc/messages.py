"""The services' messages, declared from their field numbers, so that no generated code is needed."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is "number type name". A map is a repeated entry on the wire, and an empty message has no fields.
_FIELDS = {
    "Empty": [],
    "Health": ["1 string health"],
    "Input": ["1 string key", "2 bytes value"],
    "Status": ["1 int32 code", "2 string message"],
    "PredictionsRequest": [
        "1 string model_name",
        "2 string model_version",
        "3 Input[] input",
        "4 string sequence_id",
    ],
    "PredictionResponse": ["1 bytes prediction", "2 string sequence_id", "3 Status status"],
    "ManagementResponse": ["1 string msg"],
    "DescribeModel": ["1 string model_name", "2 string model_version", "3 bool customized"],
    "ListModels": ["1 int32 limit", "2 int32 next_page_token"],
    "RegisterModel": [
        "1 int32 batch_size",
        "2 string handler",
        "3 int32 initial_workers",
        "4 int32 max_batch_delay",
        "5 string model_name",
        "6 int32 response_timeout",
        "7 string runtime",
        "8 bool synchronous",
        "9 string url",
        "10 bool s3_sse_kms",
        "11 int32 startup_timeout",
    ],
    "ScaleWorker": [
        "1 string model_name",
        "2 string model_version",
        "3 int32 max_worker",
        "4 int32 min_worker",
        "5 int32 number_gpu",
        "6 bool synchronous",
        "7 int32 timeout",
    ],
    "SetDefault": ["1 string model_name", "2 string model_version"],
    "UnregisterModel": ["1 string model_name", "2 string model_version"],
}


def _declare() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="mimeserve.proto", syntax="proto3")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields):
            field = message.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
            if kind.islower():
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind.removesuffix('[]')}"
    pool = descriptor_pool.DescriptorPool()  # our own, so that no name clashes with a client's stubs
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _FIELDS}


MESSAGES = _declare()
"""Each message's class, by name. A management request has the name of its method."""
