"""What runs the network for a search: torch, or ONNX Runtime. Importing this loads neither."""
