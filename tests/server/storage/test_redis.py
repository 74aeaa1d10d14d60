"""What is particular to the Redis back end. The tests marked `both_back_ends` cover the contract that it shares."""

import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import failover
from fusereid.datasets.drawn import drawn_jpeg
from fusereid.errors import FusereidError
from fusereid.model.features import Features, unit
from fusereid.schemas import Filter, Labelling
from fusereid_server.faults import Full, NotFound, Unavailable
from fusereid_server.gallery import records
from fusereid_server.gallery.adding import Upload, add
from fusereid_server.gallery.erasing import erase, erase_one
from fusereid_server.storage.redis import batches, layout, scrubbing
from harness import folder_bytes, post
from made_features import made_features
from made_gallery import fill, found, ids, made_bundle, opened, reembed
from redis_nodes import PASSWORD, Cluster, Node, free_port, wait_until

UPLOADS = [Upload(b"image %d." % n, f"c{n % 3}", id=str(n), person_id=f"p{n % 7}") for n in range(150)]


@pytest.fixture
def gallery(node):
    with opened(node.url) as made:
        yield made


def holding(nodes, trace):
    with suppress(FileNotFoundError):  # A rewrite is renaming its files.
        return sum(trace in folder_bytes(node.folder) for node in nodes)


def tls(folder, name):
    certificate, key, port = folder / "certificate.pem", folder / "key.pem", free_port()
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName={name}"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    options = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    return options, port, certificate


@pytest.mark.usefixtures("_needs_redis")
def test_killing_a_primary_and_adding_a_shard_lose_nothing():
    with Cluster() as cluster:
        counts, outages = failover.run(cluster, kills=1)
    assert min(counts["added"], counts["erased"], counts["queries"], counts["503"], len(outages)) > 0


@pytest.mark.parametrize(("step", "stored"), [("_decide", 0), ("_carry_out", 40)])
def test_a_batch_whose_server_died_is_finished_or_dropped_by_another(
    gallery, node, monkeypatch, fail_on_call, step, stored
):
    with fail_on_call(batches, step, 1):
        add(gallery, UPLOADS[:40])
    assert ids(gallery) == found(gallery, b"") == []
    with pytest.raises(NotFound):
        records.record_of(gallery, "0")

    monkeypatch.setattr(batches, "ABANDONED_SECONDS", 0)
    with opened(node.url) as other:
        other.keep_up()
    assert len(gallery) == len(node.client.keys("*:crop:*")) == stored


def test_a_retry_takes_over_from_a_dead_servers_batch_and_an_erasure_sees_a_committed_one(
    gallery, monkeypatch, fail_on_call
):
    monkeypatch.setattr(batches, "ABANDONED_SECONDS", 0.2)
    with fail_on_call(batches, "_decide", 1):
        add(gallery, UPLOADS[:40])
    add(gallery, UPLOADS[:40])
    with fail_on_call(batches, "_carry_out", 1):
        add(gallery, UPLOADS[40:80])
    assert erase(gallery, Filter(cameras=["c0"]), "test") == 27
    gallery.keep_up()
    assert ids(gallery) == [str(n) for n in range(80) if n % 3]


def test_a_shard_that_lost_its_data_gives_503_and_never_a_partial_answer(gallery, node):
    add(gallery, UPLOADS)
    node.client.delete(*node.client.keys(gallery.store.buckets.all[3].prefix + b"*"))
    for ask in (
        lambda: found(gallery, b""),
        lambda: ids(gallery),
        lambda: erase(gallery, Filter(), "test"),
    ):
        with pytest.raises(Unavailable, match="lost its data"):
            ask()
    node.client.delete(layout.FIRST.state)
    with pytest.raises(FusereidError, match="lost part of its gallery"):
        opened(node.url)


def test_a_narrow_filter_and_a_thousand_cameras_are_exact(gallery):
    add(gallery, [Upload(b"%d" % n, f'Tür "{n % 1000}"', id=str(n)) for n in range(3000)])
    others = [f'Tür "{n}"' for n in range(1, 1000)]
    for wanted in ({"cameras": ['Tür "0"']}, {"exclude_cameras": others}):
        assert set(found(gallery, b"", **wanted)) == {"0", "1000", "2000"}


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
def test_an_erased_crop_leaves_the_files_of_every_node(http, cluster):
    post(http, "/gallery", *[drawn_jpeg(0, 0)] * 2, camera_id="c", id=["SECRET-id", "KEPT-id"]).raise_for_status()
    wait_until(lambda: holding(cluster.nodes, b"SECRET-id") == 2)
    http.delete("/gallery/SECRET-id").raise_for_status()
    wait_until(lambda: holding(cluster.nodes, b"SECRET-id") == 0)
    wait_until(lambda: holding(cluster.nodes, b"KEPT-id") == 2)


@pytest.mark.usefixtures("_needs_redis")
def test_tls_works_and_checks_the_certificate(tmp_path):
    options, port, certificate = tls(tmp_path, "IP:127.0.0.1")
    with Node(*options):
        url = f"rediss://:{PASSWORD}@127.0.0.1:{port}"
        with opened(f"{url}?buckets=2&ssl_ca_certs={certificate}") as gallery:
            add(gallery, UPLOADS[:3])
            assert ids(gallery) == ["0", "1", "2"]
        with pytest.raises(FusereidError, match="certificate verify failed"):
            opened(url)


@pytest.mark.usefixtures("_needs_redis")
def test_a_full_or_unsafe_redis_refuses_uploads_and_still_erases():
    with Node() as node, opened(node.url) as gallery:
        add(gallery, UPLOADS[:2])
        node.client.config_set("maxmemory", 1)
        with pytest.raises(Full, match="no memory left"):
            add(gallery, UPLOADS[2:4])
        erase_one(gallery, "0", "test")
        assert found(gallery, b"") == ["1"]
        wait_until(lambda: holding([node], b"image 0.") == 0, 10)

        node.client.config_set("maxmemory", 0, "appendonly", "no", "maxmemory-policy", "allkeys-lru")
        with pytest.raises(Unavailable, match="appendonly"):
            add(gallery, UPLOADS[2:4])
        with pytest.raises(FusereidError, match="noeviction"):
            opened(node.url)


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


@pytest.mark.usefixtures("_needs_redis")
def test_erased_crops_leave_the_files_though_the_server_stops_at_once():
    with Node("--save", "3600 1") as node:
        with opened(node.url) as gallery:
            add(gallery, [Upload(b"SECRET", "c", id=name) for name in "ab"])
            node.client.save()
            erase_one(gallery, "a", "test")  # This takes the turn to scrub.
            node.client.expire(scrubbing._TURN, 300)
            erase_one(gallery, "b", "test")
        wait_until(lambda: holding([node], b"SECRET") == 0, 10)


def test_a_rewrite_that_fails_is_asked_for_again(gallery, node):
    add(gallery, [Upload(b"SECRET", "c", id="a")])
    node.client.config_set("rdb-key-save-delay", 10**5)
    erase_one(gallery, "a", "test")
    os.kill(int(Path(f"/proc/{node.process.pid}/task/{node.process.pid}/children").read_text()), signal.SIGKILL)
    node.client.config_set("rdb-key-save-delay", 0)
    assert holding([node], b"SECRET") == 1
    wait_until(lambda: gallery.keep_up() or holding([node], b"SECRET") == 0, 15)


def test_lone_crops_are_found_among_many_near_identical_frames(node):
    source = np.random.default_rng(0)
    looks = unit(source.normal(size=(10, 1, 32)) + 0.2 * source.normal(size=(10, 8, 32)))
    frames = unit(source.dirichlet(np.full(8, 0.05), (10, 600)) @ looks + source.normal(0, 0.004, (10, 600, 32)))
    lone = made_features(150, 1)
    with opened(f"{node.url}?buckets=1", camera_correction=False) as gallery:
        fill(gallery, lone, "lone")
        fill(gallery, Features(source.permutation(frames.reshape(-1, 32)), made_features(6000, 2).parts), "frame")
        best = [found(gallery, lone[row : row + 1], top_k=1, rerank=False) for row in range(150)]
    assert best == [[f"lone{row}"] for row in range(150)]


@pytest.mark.usefixtures("_needs_redis")
def test_a_tls_cluster_is_scrubbed_by_the_names_on_its_certificates(tmp_path, caplog, monkeypatch):
    resolve = socket.getaddrinfo  # redis-py would turn localhost into its address.
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    options, port, certificate = tls(tmp_path, "DNS:redis.test")
    options += ["--cluster-announce-hostname", "redis.test", "--cluster-preferred-endpoint-type", "hostname"]
    with Node(*options, "--tls-cluster", "yes", "--tls-ca-cert-file", certificate, clustered=True) as node:
        node.cluster("ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: "cluster_state:ok" in node.cluster("INFO"))
        with opened(f"rediss://:{PASSWORD}@redis.test:{port}?buckets=2&ssl_ca_certs={certificate}") as gallery:
            add(gallery, [Upload(b"SECRET", "c", id="a")])
            erase_one(gallery, "a", "test")
            wait_until(lambda: holding([node], b"SECRET") == 0, 10)
    assert not caplog.text


def test_a_user_is_told_which_commands_it_lacks_and_works_with_those_that_the_docs_list(node):
    def as_user(*rules, query=""):
        node.client.execute_command("ACL", "SETUSER", "reid", "reset", "on", ">secret", "~fusereid:*", *rules)
        with opened(f"redis://reid:secret@127.0.0.1:{node.port}{query}") as gallery:
            add(gallery, UPLOADS[:9])
            records.label(gallery, "1", Labelling(person_id="q"))
            reembed(f"redis://reid:secret@127.0.0.1:{node.port}{query}", made_bundle("next"))
            assert found(gallery, b"", person_id="q") == ["1"]
            assert records.stats(gallery).count == erase(gallery, Filter(), "test") == 9

    with pytest.raises(FusereidError, match=r"needs: INFO, BGREWRITEAOF, BGSAVE\. .* \+info \+bgrewriteaof \+bgsave"):
        as_user("+@all", "-@dangerous")
    with pytest.raises(FusereidError, match=r"needs: BGREWRITEAOF, BGSAVE\. .*scrub=false"):
        as_user("+@all", "-@dangerous", "+info")
    as_user("+@all", "-@dangerous", "+info", query="?scrub=false")
    docs = (Path(__file__).parents[3] / "docs/redis.md").read_text()
    as_user(*re.findall(r"\+\S+", re.search(r"ACL SETUSER[^`]*", docs)[0]))


@pytest.mark.usefixtures("_needs_redis")
def test_a_managed_redis_with_a_replica_and_no_files_needs_neither_role_nor_rewrites():
    hidden = [word for name in ("ROLE", "BGREWRITEAOF", "CONFIG") for word in ("--rename-command", name, "")]
    with Node(*hidden, "--appendonly", "no") as node, Node("--replicaof", "127.0.0.1", node.port):
        wait_until(lambda: node.client.info().get("slave0", {}).get("state") == "online")
        with opened(node.url) as gallery:
            add(gallery, UPLOADS[:3])
            erase_one(gallery, "1", "test")
            assert ids(gallery) == ["0", "2"]
            with pytest.raises(Unavailable, match="unknown command 'ROLE'") as caught:
                gallery.store.buckets.ask_first("ROLE", "SECRET")
    assert "SECRET" not in str(caught.value)
