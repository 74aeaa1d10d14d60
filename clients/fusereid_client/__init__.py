"""Talking to a fusereid server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusereid_client.client import AsyncClient, Client, FusereidError, ServerError

__all__ = ["AsyncClient", "Client", "FusereidError", "ServerError"]


def __getattr__(name: str) -> Any:
    """Imported on first use, because `fusereid --help` loads this package too."""
    if name in __all__:
        return getattr(import_module("fusereid_client.client"), name)
    raise AttributeError(name)
