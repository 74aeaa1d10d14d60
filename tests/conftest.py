import pytest
from hypothesis import settings

from fusereid.datasets.drawn import write_people
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from harness import Server, run_fusereid
from redis_nodes import Cluster, Node, has_redis_8

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TINY_RECIPE = """
base = "plain"

[network]
backbone = "resnet10t"
pretrained = false
height = 64
width = 32
dimensions = 32
parts = 4

[schedule]
epochs = 10
people_per_batch = 8
learning_rate = 4e-3

[export]
dimensions = 48
part_dimensions = 16
"""


@pytest.fixture(scope="session")
def fusereid():
    return run_fusereid


@pytest.fixture(scope="session")
def shipped():
    return Bundle.open()


@pytest.fixture(scope="session")
def embedder(shipped):
    return Embedder.open(shipped, "cpu")


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(TINY_RECIPE)
    return path


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return [write_people(folder / f"site-{n}", range(100 * n, 100 * n + 30), range(3), shots=2) for n in (1, 2)]


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, sources, tiny_recipe):
    """The bundle and the messages of one real `fusereid train`."""
    out = tmp_path_factory.mktemp("trained") / "bundle"
    run = run_fusereid("train", "--source", sources[0], "--source", sources[1], "--recipe", tiny_recipe, "--out", out)
    assert run.returncode == 0, run.stderr
    return Bundle.open(out), run.stderr


@pytest.fixture(scope="session")
def tiny(tiny_run):
    return tiny_run[0]


@pytest.fixture(scope="session")
def _needs_redis():
    if not has_redis_8():
        pytest.skip("Redis 8 is not installed: redis-server must be on the PATH")


@pytest.fixture(scope="session")
def _shared_node(_needs_redis):
    with Node() as node:
        yield node


@pytest.fixture
def node(_shared_node):
    """One empty Redis."""
    _shared_node.client.flushall()
    return _shared_node


@pytest.fixture(scope="session")
def cluster(_needs_redis):
    with Cluster() as nodes:
        yield nodes


@pytest.fixture(scope="session")
def _folder_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("gallery"), stall_seconds=1) as server:
        yield server


@pytest.fixture(scope="session")
def _cluster_server(cluster):
    with Server(cluster.url, stall_seconds=1) as server:
        yield server


@pytest.fixture
def server(request):
    """A running server with the shipped model and an empty gallery. It is on a folder, unless `both_back_ends`."""
    shared = request.getfixturevalue(f"_{getattr(request, 'param', 'folder')}_server")
    with shared.client(headers={"Connection": "close"}) as shared.http:
        shared.http.delete("/gallery", params={"everything": True}).raise_for_status()
        yield shared


@pytest.fixture
def http(server):
    return server.http


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_back_ends") and "server" in metafunc.fixturenames:
        metafunc.parametrize("server", ["folder", "cluster"], indirect=True)


def pytest_collection_modifyitems(items):
    """Training goes first: its files are the slowest, and the quick ones then keep both processes busy to the end."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/training") and item.path.name != "test_examples.py")
