"""Making a bundle of someone else's ONNX model."""
