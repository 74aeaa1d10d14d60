"""Decoded crops, batches and augmentation."""
