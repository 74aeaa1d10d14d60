"""The stored crops as a folder that training and indexing read."""

import csv
import re
from contextlib import closing
from pathlib import Path

from fusereid.datasets.crop_table import as_text
from fusereid.datasets.folders import TABLE
from fusereid.machine.files import new_folder
from fusereid.model.imaging import media_type
from fusereid_server.gallery.upgrading import state_of
from fusereid_server.gallery.walking import read_crops, with_progress
from fusereid_server.storage.locations import open_store
from fusereid_server.storage.store import all_headers


def export_crops(gallery: str, out: Path) -> int:
    """Write a folder per camera and a CSV with each crop's fields, even while the gallery is served."""
    folders: dict[str, str] = {}
    count = 0
    with (
        closing(open_store(gallery)) as store,
        new_folder(out, 0o700) as root,
        (root / TABLE).open("w", encoding="utf-8-sig", newline="") as file,
    ):
        state_of(store)
        store.settle()
        batches = with_progress("Exporting", all_headers(store))
        table = csv.writer(file, quoting=csv.QUOTE_ALL)
        table.writerow(["path", "camera", "person", "track", "time", "id"])
        for crop in (crop for batch in batches for crop in read_crops(store, batch)[1]):
            record = crop.record
            if record.camera_id not in folders:
                # A camera's name is any text, so it cannot be trusted as a folder's.
                safe = re.sub(r"[^A-Za-z0-9_-]+", "_", record.camera_id)[:40]
                folders[record.camera_id] = f"{len(folders) + 1}-{safe}"
                (root / folders[record.camera_id]).mkdir()
            path = f"{folders[record.camera_id]}/{crop.row:09d}.{media_type(crop.image).removeprefix('image/')}"
            (root / path).write_bytes(crop.image)
            cells = (record.camera_id, record.person_id, record.track_id, record.captured_at.isoformat(), record.id)
            table.writerow([path, *(as_text(cell or "") for cell in cells)])
            count += 1
    return count
