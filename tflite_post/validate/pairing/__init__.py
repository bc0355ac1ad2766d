"""Which tensors of the two models correspond, and which ops between them have changed?"""
