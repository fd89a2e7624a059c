"""The maths of the algorithms, as pure functions of batched tensors."""
