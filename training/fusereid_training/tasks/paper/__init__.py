"""The paper's adaptation: invariance, with a StarGAN for camera styles."""
