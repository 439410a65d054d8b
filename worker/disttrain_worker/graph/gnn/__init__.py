"""Graph neural networks over the parts: sampling across ranks, and GraphSAGE."""
