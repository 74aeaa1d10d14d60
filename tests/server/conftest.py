import itertools
import subprocess

import pytest

from made_gallery import opened


@pytest.fixture(params=["folder", "redis"])
def location(request, tmp_path):
    """Where there is no gallery yet, on each back end."""
    return (
        str(tmp_path / "gallery") if request.param == "folder" else f"{request.getfixturevalue('node').url}?buckets=3"
    )


@pytest.fixture
def gallery(location):
    with opened(location) as made:
        yield made


@pytest.fixture
def fail_on_call(monkeypatch):
    """As if the process were killed just before that call."""

    def arm(owner, name, number=1):
        real, calls = getattr(owner, name), itertools.count(1)

        def failing(*arguments, **options):
            if next(calls) == number:
                raise KeyboardInterrupt
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, failing)
        return pytest.raises(KeyboardInterrupt)

    return arm


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 160 MiB."""
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
