"""The HTTP server and its gallery."""

import fusereid  # noqa: F401  (turns off telemetry before ONNX Runtime is imported)
