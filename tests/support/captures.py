"""Lines as SageMaker Data Capture writes them."""

import base64
import json

ENCODINGS = {"text/csv": "CSV", "application/json": "JSON"}


def captured(request, reply, **metadata):
    """Each of the two is a type and a body, or None if it was not captured."""
    parts = {}
    for mode, part in {"Input": request, "Output": reply}.items():
        if part:
            content_type, body = part
            body = body.encode() if isinstance(body, str) else body
            encoding = ENCODINGS.get(content_type.partition(";")[0], "BASE64")
            parts[f"endpoint{mode}"] = {
                "observedContentType": content_type,
                "mode": mode.upper(),
                "data": (base64.b64encode(body) if encoding == "BASE64" else body).decode(),
                "encoding": encoding,
            }
    event = {"eventId": "0", "inferenceTime": "2025-01-31T09:00:00Z", **metadata}
    return json.dumps({"captureData": parts, "eventMetadata": event, "eventVersion": "0"}) + "\n"
