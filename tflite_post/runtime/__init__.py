"""The only code that touches an interpreter. It runs in a child process: see `sandbox`."""
