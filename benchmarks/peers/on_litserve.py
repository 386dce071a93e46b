"""The model as a LitServe API: `on_litserve.py HOST PORT`."""

import sys

import litserve
import torch


class Model(litserve.LitAPI):
    # LitServe would take annotations on the two codec hooks for schemas, and validate against them.
    def setup(self, device: str) -> None:
        self.model = torch.jit.load("model.pt")

    def decode_request(self, request):
        return torch.tensor(request)

    def predict(self, x: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode():
            return self.model(x)

    def encode_response(self, output):
        return output.tolist()


if __name__ == "__main__":
    server = litserve.LitServer(Model(), accelerator="cpu", workers_per_device=1)
    server.run(
        sys.argv[1], int(sys.argv[2]), log_level="warning", access_log=False, generate_client_file=False
    )
