"""Facts about ops and tensors. Nothing here changes what a model computes."""
