import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid_server.storage.index.faiss_indexes import wants_gpu
from harness import Server, post

HAS_GPU = wants_gpu("auto")


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_without_a_gpu_auto_uses_the_cpu_and_cuda_fails_loudly(http, fusereid, tmp_path):
    health = http.get("/healthz").json()
    assert (health["device"], health["precision"], health["index_device"]) == ("cpu", "int8", "cpu")
    run = fusereid("serve", "--device", "cuda", "--gallery", tmp_path)
    assert run.returncode == 1
    assert "cannot use a GPU" in run.stderr


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU and the gpu extra")
def test_the_gpu_ranks_filters_and_erases(tmp_path):
    crops = [drawn_jpeg(person, 0) for person in range(200)]
    with Server(tmp_path, device="cuda") as server:
        post(server.http, "/gallery", *crops, camera_id=["a", "b"] * 100, id=list(range(200))).raise_for_status()
        assert post(server.http, "/query", crops[7]).json()["results"][0]["id"] == "7"
        health = server.http.get("/healthz").json()
        assert (health["device"], health["precision"], health["index_device"]) == ("cuda", "half", "cuda")
        server.http.delete("/gallery/7").raise_for_status()
        found = post(server.http, "/query", crops[7], cameras="b", top_k=1000).json()["results"]
        assert {int(match["id"]) for match in found} == set(range(1, 200, 2)) - {7}
