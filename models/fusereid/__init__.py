"""Running a re-identification model, without torch."""

import os

# These libraries read their switch once, at import, and every fusereid package imports this one first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
