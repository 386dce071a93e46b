"""The HTTP routes, and uvicorn under them."""
