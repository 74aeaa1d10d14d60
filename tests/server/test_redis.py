"""What is particular to the Redis back end. The tests marked `both_back_ends` cover the contract that it shares."""

import subprocess
import time
from contextlib import closing, suppress

import pytest

import failover
from fusereid.datasets.drawn import drawn_jpeg
from fusereid.errors import FusereidError
from fusereid.model.embedder import Embedder
from fusereid.model.imaging import decode
from fusereid.schemas import Filter, Labelling, QueryOptions
from fusereid_server.gallery import locations
from fusereid_server.gallery.crops import Upload
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from fusereid_server.gallery.embedded.store import Store as SqliteStore
from fusereid_server.gallery.migration import migrate
from fusereid_server.gallery.redis import batches, layout, shortlist
from fusereid_server.gallery.redis.archive import RedisArchive
from fusereid_server.gallery.redis.gallery import RedisGallery
from fusereid_server.refusals import Refusal
from harness import Server, folder_bytes, post
from made_features import MANIFEST, made_features
from redis_nodes import PASSWORD, Cluster, Node, free_port, wait_until

UPLOADS = [Upload(b"image %d." % n, f"c{n % 3}", id=str(n), person_id=f"p{n % 7}") for n in range(150)]
FEATURES = made_features(150, 0)


@pytest.fixture
def gallery(node):
    with closing(RedisGallery(node.url, MANIFEST)) as opened:
        yield opened


def ids(gallery):
    return [record.id for record in gallery.page(Filter(), 0, 1000).items]


def fail_on_call(monkeypatch, owner, name, number):
    real, calls = getattr(owner, name), iter(range(1, 10**6))

    def failing(*arguments):
        if next(calls) == number:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(owner, name, failing)
    return pytest.raises(KeyboardInterrupt)


@pytest.mark.usefixtures("_needs_redis")
def test_killing_a_primary_and_adding_a_shard_lose_nothing():
    with Cluster() as cluster:
        counts, outages = failover.run(cluster, kills=1)
    assert min(counts["added"], counts["erased"], counts["queries"], counts["503"], len(outages)) > 0


@pytest.mark.parametrize(("step", "stored"), [("_decide", 0), ("_carry_out", 40)])
def test_a_batch_whose_server_died_is_finished_or_dropped_by_another(gallery, node, monkeypatch, step, stored):
    with fail_on_call(monkeypatch, batches, step, 1):
        gallery.add(UPLOADS[:40], FEATURES[:40])
    assert ids(gallery) == gallery.query(FEATURES[:1], QueryOptions()) == []
    with pytest.raises(Refusal, match="no crop"):
        gallery.get("0")

    monkeypatch.setattr(batches, "ABANDONED_SECONDS", 0)
    with closing(RedisGallery(node.url, MANIFEST)) as other:
        other.keep_up()
    assert len(gallery) == len(node.client.keys("*:crop:*")) == stored


def test_a_retry_takes_over_from_a_dead_servers_batch_and_an_erasure_sees_a_committed_one(gallery, monkeypatch):
    monkeypatch.setattr(batches, "ABANDONED_SECONDS", 0.2)
    with fail_on_call(monkeypatch, batches, "_decide", 1):
        gallery.add(UPLOADS[:40], FEATURES[:40])
    gallery.add(UPLOADS[:40], FEATURES[:40])
    with fail_on_call(monkeypatch, batches, "_carry_out", 1):
        gallery.add(UPLOADS[40:80], FEATURES[40:80])
    assert gallery.erase(Filter(cameras=["c0"])) == 27
    gallery.keep_up()
    assert ids(gallery) == [str(n) for n in range(80) if n % 3]


def test_a_shard_that_lost_its_data_gives_503_and_never_a_partial_answer(gallery, node):
    gallery.add(UPLOADS, FEATURES)
    node.client.delete(*node.client.keys(gallery.store.buckets[3].prefix + b"*"))
    for ask in (
        lambda: gallery.query(FEATURES[:1], QueryOptions()),
        lambda: ids(gallery),
        lambda: gallery.erase(Filter()),
    ):
        with pytest.raises(Refusal, match="lost its data") as caught:
            ask()
        assert caught.value.status == 503
    node.client.delete(layout.FIRST.state)
    with pytest.raises(FusereidError, match="lost part of its gallery"):
        RedisGallery(node.url, MANIFEST)


def test_a_narrow_filter_and_a_thousand_cameras_are_exact_on_the_graphs(gallery, monkeypatch):
    monkeypatch.setattr(shortlist, "EXACT_PER_BUCKET", 0)
    gallery.add([Upload(b"x", f'Tür "{n % 1000}"', id=str(n)) for n in range(3000)], made_features(3000, 1))
    others = [f'Tür "{n}"' for n in range(1, 1000)]
    for wanted in ({"cameras": ['Tür "0"']}, {"exclude_cameras": others}):
        assert {match.id for match in gallery.query(FEATURES[:1], QueryOptions(**wanted))} == {"0", "1000", "2000"}


def test_retention_goes_by_capture_and_by_arrival(gallery):
    now = time.time()
    times = {"old": now - 100, "future": now + 10**6}
    gallery.add([Upload(b"x", "c", Filter(since=at).since, id=name) for name, at in times.items()], FEATURES[:2])
    between = time.time()
    gallery.add([Upload(b"x", "c", id="new")], FEATURES[:1])
    assert (gallery.expire(now - 50), ids(gallery)) == (1, ["future", "new"])
    assert (gallery.expire(between), ids(gallery)) == (1, ["new"])


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
def test_an_erased_crop_leaves_the_files_of_every_node(http, cluster):
    def holding(trace):
        with suppress(FileNotFoundError):  # A rewrite is renaming its files.
            return sum(trace in folder_bytes(node.folder) for node in cluster.nodes)

    def scrubbed():
        if not any(node.client.info()["aof_rewrite_in_progress"] for node in cluster.nodes):
            for node in cluster.primaries():
                for turn in node.client.keys("*:scrubbing"):
                    node.client.delete(turn)
        return holding(b"SECRET-id") == 0

    post(http, "/gallery", *[drawn_jpeg(0, 0)] * 2, camera_id="c", id=["SECRET-id", "KEPT-id"]).raise_for_status()
    wait_until(lambda: holding(b"SECRET-id") == 2)
    http.delete("/gallery/SECRET-id").raise_for_status()
    wait_until(scrubbed)
    wait_until(lambda: holding(b"KEPT-id") == 2)


@pytest.mark.usefixtures("_needs_redis")
def test_tls_works_and_checks_the_certificate(tmp_path):
    certificate, key, port = tmp_path / "certificate.pem", tmp_path / "key.pem", free_port()
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with Node("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"):
        url = f"rediss://:{PASSWORD}@127.0.0.1:{port}"
        with closing(RedisGallery(f"{url}?buckets=2&ssl_ca_certs={certificate}", MANIFEST)) as gallery:
            gallery.add(UPLOADS[:3], FEATURES[:3])
            assert ids(gallery) == ["0", "1", "2"]
        with pytest.raises(FusereidError, match="certificate verify failed"):
            RedisGallery(url, MANIFEST)


@pytest.mark.usefixtures("_needs_redis")
def test_a_full_or_unsafe_redis_refuses_uploads_and_still_erases():
    with Node() as node, closing(RedisGallery(node.url, MANIFEST)) as gallery:
        gallery.add(UPLOADS[:2], FEATURES[:2])
        node.client.config_set("maxmemory", 1)
        with pytest.raises(Refusal, match="no memory left"):
            gallery.add(UPLOADS[2:4], FEATURES[2:4])
        gallery.erase_one("0")
        assert [match.id for match in gallery.query(FEATURES[:1], QueryOptions())] == ["1"]

        node.client.config_set("maxmemory", 0, "appendonly", "no", "maxmemory-policy", "allkeys-lru")
        with pytest.raises(Refusal, match="appendonly"):
            gallery.add(UPLOADS[2:4], FEATURES[2:4])
        with pytest.raises(FusereidError, match="noeviction"):
            RedisGallery(node.url, MANIFEST)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@{at}",
        "redis://:hunter2/x@{at}",
        "redis://:x#hunter2@{at}",
        "reddis://:hunter2@{at}",
        "rediss://:hunter2@{at}?socket_timeout=0.2",
    ],
)
def test_a_password_is_never_repeated(fusereid, node, url):
    run = fusereid("export-crops", "--gallery", url.format(at=f"127.0.0.1:{node.port}"), "--out", node.folder / "out")
    assert (run.returncode, run.stderr[:7]) == (1, "Error: ")
    assert "hunter2" not in run.stdout + run.stderr


def contents(gallery):
    crops = [gallery.get(name) for name in ids(gallery)]
    return crops, [(match.id, round(match.distance, 4)) for match in gallery.query(FEATURES[:1], QueryOptions())]


def test_a_gallery_moves_to_redis_and_back_though_each_move_is_interrupted(node, tmp_path, monkeypatch, fusereid):
    with closing(EmbeddedGallery(tmp_path / "a", MANIFEST)) as first:
        first.add(UPLOADS, FEATURES)
    with fail_on_call(monkeypatch, RedisArchive, "write", 2):
        migrate(str(tmp_path / "a"), node.url)
    with pytest.raises(FusereidError, match="half copied"):
        RedisGallery(node.url, MANIFEST)
    with closing(EmbeddedGallery(tmp_path / "a", MANIFEST)) as first:
        first.erase_one("1")
        first.relabel("2", Labelling(person_id="changed"))
        expected = contents(first)
    assert "Copied 149 crops" in fusereid("migrate", "--gallery", tmp_path / "a", "--to", node.url).stdout
    with pytest.raises(FusereidError, match="already holds"):
        migrate(str(tmp_path / "a"), node.url)

    with fail_on_call(monkeypatch, SqliteStore, "write", 2):
        migrate(node.url, str(tmp_path / "b"))
    with pytest.raises(FusereidError, match="half copied"):
        EmbeddedGallery(tmp_path / "b", MANIFEST)
    with closing(RedisGallery(node.url, MANIFEST)) as second:
        assert contents(second) == expected
        second.erase_one("3")
        second.add([Upload(b"late", "c", id="late")], FEATURES[1:2])
        assert ids(second)[-1] == "late"
        expected = contents(second)
    assert migrate(node.url, str(tmp_path / "b")) == 149
    with closing(EmbeddedGallery(tmp_path / "b", MANIFEST)) as third:
        assert contents(third) == expected
    assert b"image 3." not in folder_bytes(tmp_path / "b")


def test_reembedding_resumes_while_the_old_model_serves_and_then_turns_it_away(
    node, shipped, embedder, tiny, monkeypatch
):
    crops = [drawn_jpeg(person, 0) for person in range(100)]
    features = embedder.embed([decode(crop, shipped.manifest.size) for crop in crops])
    uploads, small = [Upload(crop, "c", id=str(n)) for n, crop in enumerate(crops)], Embedder.open(tiny)
    with closing(RedisGallery(node.url, shipped.manifest)) as old:
        old.add(uploads[:99], features[:99])
        with fail_on_call(monkeypatch, small, "embed", 2):
            locations.reembed(node.url, tiny.manifest, small)
        old.add(uploads[99:], features[99:])
        for name in map(str, range(10)):
            old.erase_one(name)
            old.relabel(f"1{name}", Labelling(person_id="p"))
        records = old.page(Filter(), 0, 100)
        assert locations.reembed(node.url, tiny.manifest, small) == 90
        with pytest.raises(Refusal, match="re-embedded"):
            old.add(uploads[:1], features[:1])

    with closing(RedisGallery(node.url, tiny.manifest)) as new:
        assert new.page(Filter(), 0, 100) == records
        for number in (10, 50, 99):
            query = small.embed([decode(crops[number], tiny.manifest.size)])
            assert new.query(query, QueryOptions(rerank=False))[0].id == str(number)
        assert len(new.query(query, QueryOptions(top_k=100, person_id="p"))) == 10
    assert f"features:{shipped.manifest.fingerprint}" not in node.client.hkeys(node.client.keys("*:crop:*")[0])
    with pytest.raises(RuntimeError, match="fusereid reembed"):
        Server(node.url)
