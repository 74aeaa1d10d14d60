import pytest

from fusereid_client import Client


@pytest.fixture
def client(server):
    with Client(server.url) as opened:
        yield opened
