"""A version as one ONNX file, from pixels to scores. docs/export.md describes the file."""
