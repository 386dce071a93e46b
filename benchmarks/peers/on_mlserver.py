"""The model as a custom MLServer runtime."""

import torch
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class Model(MLModel):
    async def load(self) -> bool:
        self.model = torch.jit.load(f"{self.settings.parameters.uri}/model.pt")
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        with torch.inference_mode():
            result = self.model(torch.from_numpy(NumpyCodec.decode_input(payload.inputs[0])))
        output = NumpyCodec.encode_output("output", result.numpy())
        return InferenceResponse(model_name=self.name, outputs=[output])
