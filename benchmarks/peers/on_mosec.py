"""The model as a mosec worker. It takes mosec's own command-line options."""

import torch
from mosec import Server, Worker


class Model(Worker):
    def __init__(self) -> None:
        super().__init__()
        self.model = torch.jit.load("model.pt")

    def forward(self, data: list[list[float]]) -> list[list[float]]:
        with torch.inference_mode():
            return self.model(torch.tensor(data)).tolist()


if __name__ == "__main__":
    server = Server()
    server.append_worker(Model, num=1)
    server.run()
