"""The EDA maths (Qiu et al., arXiv 2507.18534). Equation numbers are those of its supplement."""
