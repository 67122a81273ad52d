"""A trained network as an ONNX file, in the quickest form that loses nothing."""
