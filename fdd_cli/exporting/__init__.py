"""ONNX and torch.export files, and the standalone prediction script."""
