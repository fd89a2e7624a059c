"""Leaky integrate-and-fire networks, trained with surrogate gradients (Neftci et al., 2019)."""
