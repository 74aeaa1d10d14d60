"""The web page. Its files are open to all; what it shows comes through the other routes, with the user's key."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from fusereid_server.http.access import PAGE_FILES

FOLDER = Path(__file__).parents[1] / "page"
POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def add_to(app: FastAPI) -> None:
    app.mount(PAGE_FILES, StaticFiles(directory=FOLDER))

    @app.get("/", include_in_schema=False)
    async def home() -> FileResponse:
        return FileResponse(FOLDER / "index.html", headers={"Content-Security-Policy": POLICY})
