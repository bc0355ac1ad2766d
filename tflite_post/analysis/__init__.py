"""Facts about a graph. Nothing here changes what a model computes."""
