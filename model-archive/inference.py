from mimeserve.sagemaker import model_fn, transform_fn  # noqa: F401
