"""From an ONNX file to a Module. `model` is the way in."""
