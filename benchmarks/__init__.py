"""Speed, measured beside ONNX Runtime and OpenVINO. docs/performance.md has the method."""
