"""Training, adapting, exporting and evaluating re-identification models."""

import fusereid  # noqa: F401  (turns off telemetry before ONNX Runtime is imported)
