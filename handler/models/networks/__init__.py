"""Adapters for torch modules, ONNX graphs and TensorFlow SavedModels."""
