"""The fused global-and-part network, one idea to a file."""
