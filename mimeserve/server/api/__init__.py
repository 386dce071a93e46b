"""What the server says of itself and of a model: its routes, the OpenAPI document and the metadata."""
