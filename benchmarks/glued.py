"""The stack that a user would glue together, as the baseline of `speed.py`. It keeps nothing on disk.

FastAPI, Pillow, ResNet-50 at 256×128 with last stride 1, a flat faiss index, and the aligned re-rank of the top 100.
The weights are random, which costs the same as trained ones. Features are reduced to the sizes that fusereid stores, or
a million would not fit in memory.

usage: python benchmarks/glued.py onnx|torch MODEL_FILE CROPS
"""

import io
import socket
import sys
import threading
from pathlib import Path
from typing import Annotated

import faiss
import numpy as np
import uvicorn
from fastapi import FastAPI, Form, UploadFile
from PIL import Image

from fusereid.model.embedder import onnxruntime  # With its telemetry off.
from fusereid.model.features import unit
from fusereid.search.alignment import aligned_distance, chord

SIZE = (256, 128)
MEAN, DEVIATION = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])


def network():
    import timm
    import torch

    class Network(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.backbone = timm.create_model("resnet50", num_classes=0, zero_init_last=False)
            self.backbone.layer4[0].conv2.stride = self.backbone.layer4[0].downsample[0].stride = (1, 1)
            self.whole, self.part = torch.nn.Linear(2048, 256), torch.nn.Linear(2048, 128)
            self.register_buffer("stripes", torch.eye(6).repeat_interleave(16, 1).view(6, 16, 6).mean(2))

        def forward(self, images):
            rows = self.backbone.forward_features(images).mean(3).transpose(1, 2)
            return self.whole(rows.mean(1)), self.part(self.stripes @ rows)

    return Network().eval().requires_grad_(False)


def export(path: Path) -> None:
    import torch

    example, shapes = (torch.zeros(2, 3, *SIZE),), ({0: "batch"},)
    torch.onnx.export(network(), example, path, dynamic_shapes=shapes, external_data=False, verbose=False)


def create_app(runtime: str, model_file: str, crops: int) -> FastAPI:
    if runtime == "torch":
        import torch

        eager = network()
        run = lambda images: [each.numpy() for each in eager(torch.from_numpy(images))]  # noqa: E731
    else:
        session = onnxruntime.InferenceSession(model_file, providers=["CPUExecutionProvider"])
        run = lambda images: session.run(None, {"images": images})  # noqa: E731
    app, index, lock, source = FastAPI(), faiss.IndexFlatIP(256), threading.Lock(), np.random.default_rng(0)
    for start in range(0, crops, 10_000):
        index.add(unit(source.standard_normal((min(10_000, crops - start), 256), np.float32)))
    some = list(unit(source.standard_normal((1000, 6, 128), np.float32)))
    parts = some * (crops // 1000)

    def embed(files: list[UploadFile]) -> list[np.ndarray]:
        images = [
            Image.open(io.BytesIO(file.file.read())).convert("RGB").resize(SIZE[::-1], Image.BILINEAR) for file in files
        ]
        return [unit(each) for each in run(((np.stack(images) - MEAN) / DEVIATION).transpose(0, 3, 1, 2).copy())]

    @app.post("/gallery", status_code=201)
    def add(image: list[UploadFile], camera_id: Annotated[str, Form()]) -> dict:
        embeddings, new_parts = embed(image)
        with lock:
            index.add(embeddings)
            parts.extend(new_parts)
            return {"items": [{"id": str(row), "camera_id": camera_id} for row in range(len(parts))[-len(image) :]]}

    @app.post("/query")
    def query(image: list[UploadFile]) -> dict:
        embeddings, own_parts = embed(image)
        with lock:
            (cosines,), (rows,) = index.search(embeddings, 100)
        distances = chord(cosines) + aligned_distance(np.stack([parts[row] for row in rows]) @ own_parts[0].T)
        return {"results": [{"id": str(rows[at]), "distance": float(distances[at])} for at in distances.argsort()[:10]]}

    @app.get("/healthz")
    def health() -> dict:
        return {}

    return app


if __name__ == "__main__":
    config = uvicorn.Config(create_app(*sys.argv[1:3], int(sys.argv[3])), log_level="warning", timeout_keep_alive=60)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(config).run([listener])
