"""Our own server, which needs no Java: Starlette and uvicorn in front of worker processes."""
