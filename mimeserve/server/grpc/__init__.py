"""TorchServe's inference and management services, over gRPC."""
