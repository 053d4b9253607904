"""The networks. Each maps (x, σ, condition) to its prediction, in the space that its task defines."""
