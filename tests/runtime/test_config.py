import threading

import widelimit as wl
from widelimit._runtime.config import settings


def test_config_nests_and_belongs_to_its_thread():
    seen = []
    with wl.config(threads=3, memory="1.5 GiB"), wl.config(threads=1):
        assert (settings().threads, settings().memory) == (1, 1.5 * 2**30)
        thread = threading.Thread(target=lambda: seen.append(settings().threads))
        thread.start()
        thread.join()
    assert seen == [settings().threads] == [None]
