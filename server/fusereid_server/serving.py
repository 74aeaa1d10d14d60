"""Running the application on uvicorn."""

import math
import socket
from collections.abc import Callable
from contextlib import closing

import uvicorn

from fusereid.errors import FusereidError
from fusereid.machine.allocator import share_one_heap
from fusereid.machine.cores import one_blas_thread
from fusereid_server.http.app import create_app
from fusereid_server.http.connections import Connection
from fusereid_server.http.observation import log_as_json
from fusereid_server.service import Service
from fusereid_server.settings import Settings

GRACE_SECONDS = 30


def serve(settings: Settings, prepare: Callable[[Service, str], None] | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests in hand. `prepare` gets the service and its URL."""
    log_as_json()
    share_one_heap()
    one_blas_thread()
    with closing(Service(settings)) as service, _listen(settings) as listener:
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        if prepare is not None:
            prepare(service, url)
        config = uvicorn.Config(
            create_app(service),
            http=Connection,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=math.ceil(settings.stall_seconds),
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        device = service.gallery.searcher().model.embedder.device
        print(f"Serving {len(service.gallery):,} crops on {device} at {url}", flush=True)
        uvicorn.Server(config).run([listener])


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise FusereidError(f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from None
