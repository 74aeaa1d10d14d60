"""32 clients upload, query and erase at once; print progress and the server's memory each minute.

usage: python benchmarks/soak.py [MINUTES]

Retention keeps the gallery at a steady size, so that any growth in memory is a leak.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fusereid.datasets.drawn import drawn_jpeg
from harness import Server, post

CLIENTS = 32
RETENTION_SECONDS = 40


def client(server: Server, number: int, crops: list[bytes], until: float, counts: Counter) -> None:
    source = random.Random(number)
    with server.client() as http:
        while time.monotonic() < until:
            track = {"track_id": str(source.randrange(500))}
            if number % 2:
                options = source.choice([{}, {}, {"cameras": "c0"}, {"group_by": "track"}, {"top_k": 100}])
                reply = post(http, "/query", source.choice(crops), **options)
                counts["queries"] += reply.is_success
            elif source.random() < 0.03:
                reply = http.delete("/gallery", params={"cameras": f"c{number}", **track})
                counts["erasures"] += reply.is_success
            else:
                batch = source.sample(crops, source.choice((1, 4, 16)))
                reply = post(http, "/gallery", *batch, camera_id=f"c{number}", **track)
                counts["crops added"] += len(batch) * reply.is_success
            counts[f"{reply.status_code // 100}xx"] += 1


def main(minutes: int) -> None:
    crops = [drawn_jpeg(person, camera) for person in range(500) for camera in range(4)]
    counts = [Counter() for _ in range(CLIENTS)]
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(Path(scratch), retention_days=RETENTION_SECONDS / 86400, exact_up_to=5000) as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        until, before = time.monotonic() + 60 * minutes, Counter()
        jobs = [pool.submit(client, server, number, crops, until, counts[number]) for number in range(CLIENTS)]
        for minute in range(1, minutes + 1):
            time.sleep(60)
            total, health = (sum((each.copy() for each in counts), Counter()), server.http.get("/healthz").json())
            state = f"{health['count']:,} crops, {health['index']}, heap {server.memory():.0f} MB"
            print(f"minute {minute}: {state}, {dict(total - before)}", flush=True)
            before = total
        for job in jobs:
            job.result()
        print("total:", dict(sum(counts, Counter())), "errors logged:", server.log().count('"ERROR"'))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
