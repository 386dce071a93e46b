"""Any TorchScript model behind a handler that reads and writes NPY, and knows nothing of mimeserve."""

import io

import numpy as np
import torch
from ts.torch_handler import base_handler


class Npy(base_handler.BaseHandler):
    def preprocess(self, data):
        (request,) = data
        return torch.from_numpy(np.load(io.BytesIO(request["body"])))

    def postprocess(self, data):
        buffer = io.BytesIO()
        np.save(buffer, data.numpy())
        return [buffer.getvalue()]
