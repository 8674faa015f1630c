"""From a model to an ONNX file. `export` is the way in."""
