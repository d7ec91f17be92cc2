"""TensorBoard, tables and figures."""
