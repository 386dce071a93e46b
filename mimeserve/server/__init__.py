"""The pipeline behind Starlette and uvicorn, with no Java."""
