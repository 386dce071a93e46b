"""Answer the pickled requests in one file with Azure ML's own server, and write its replies to another.

Its command binds every interface, so its Flask application is called directly, with no socket.
"""

import pickle
import sys
from pathlib import Path
from unittest.mock import Mock

# The module for Application Insights is the only one that can contact anything.
sys.modules["azureml_inference_server_http.server.appinsights_client"] = Mock()

from azureml_inference_server_http.server.create_app import create  # noqa: E402

client = create().test_client()
replies = []
for method, query, body, headers in pickle.loads(Path(sys.argv[1]).read_bytes()):
    reply = client.open(f"/score?{query}", method=method, data=body, headers=headers)
    replies.append((reply.status_code, reply.content_type, reply.data))
Path(sys.argv[2]).write_bytes(pickle.dumps(replies))
