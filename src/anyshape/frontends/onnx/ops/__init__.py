"""The ONNX operators, a family to a module. Every module here is loaded, so a new one needs no other edit."""
