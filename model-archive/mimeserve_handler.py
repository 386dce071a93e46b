from mimeserve.handler.hosts.torchserve import handle  # noqa: F401
