"""The maths of adaptation: tensors in, tensors out."""
