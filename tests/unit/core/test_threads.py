import subprocess
import sys

AFTER_THE_MAIN_THREAD = """
import asyncio, concurrent.futures.thread, threading
from outhaul_core.storage.digests import HASH_OFF_LOOP_BYTES, of_body

def late():
    threading.main_thread().join()
    print(asyncio.run(of_body("CRC32", bytes(HASH_OFF_LOOP_BYTES))))

threading.Thread(target=late).start()
"""


def test_a_blocking_call_can_be_made_after_the_main_thread_has_ended():
    ran = subprocess.run([sys.executable, "-c", AFTER_THE_MAIN_THREAD], capture_output=True, text=True)
    assert (ran.stderr, ran.stdout) == ("", "4g7qIg==\n")
