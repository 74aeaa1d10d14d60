"""Crops in memory, batches and augmentation."""
