"""Large images share a bounded memory, and small ones pass them."""

import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil

from clipshift.service.images.budget import Lane
from tests.support.cluster import Cluster
from tests.support.photos import encoded, jpeg, photo, png_chunk
from tests.support.servers import eventually


def transparent_png(width, height):
    """Made a row at a time, so that the test does not need the memory that it checks."""
    packer, row = zlib.compressobj(1), bytes(1 + 4 * width)
    rows = b"".join(packer.compress(row) for _ in range(height)) + packer.flush()
    chunks = {b"IHDR": struct.pack(">IIBB3x", width, height, 8, 6), b"IDAT": rows, b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks.items())


def test_images_wait_for_memory_and_one_above_the_budget_goes_alone():
    lane, entered = Lane(most_pixels=1, memory=10), threading.Event()

    def oversized():
        with lane.taking(99):
            entered.set()

    with ThreadPoolExecutor() as pool, lane.taking(4), lane.taking(6):
        pool.submit(oversized)
        assert not entered.wait(0.1)
    assert entered.is_set()


def test_eight_of_the_largest_pngs_fit_in_3_gb_and_let_a_photo_pass(tmp_path):
    largest = transparent_png(16_000, 8_000)
    small = [jpeg("cat"), encoded(photo("cat").resize((4000, 3000)))]
    with Cluster(tmp_path, redis=False) as cluster, ThreadPoolExecutor(8) as pool:
        server = cluster.start("serve")
        client, memory = server.client.wait_until_ready(), psutil.Process(server.pid).memory_info
        busy, other = client.new_task(method="zero_shot"), client.new_task(method="zero_shot")
        idle = peak = memory().rss
        large = [pool.submit(client.classify, busy, [largest]) for _ in range(8)]
        eventually(lambda: memory().rss > idle + 2**28)
        assert all("label" in result for result in client.classify(other, small)["results"])
        assert sum(request.done() for request in large) < 4

        def all_done():
            nonlocal peak
            peak = max(peak, memory().rss)
            return all(request.done() for request in large)

        eventually(all_done, 600)
        assert all("label" in request.result()["results"][0] for request in large)
    assert peak < 3e9
