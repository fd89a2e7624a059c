"""Pure tensor maths, batched, with no state."""
