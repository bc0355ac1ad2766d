"""TFLite Micro: its kernels, and the C export."""
