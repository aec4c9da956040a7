import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from pandas.testing import assert_frame_equal

from penrrr import InputError
from penrrr.datasets import fetch_yeast


@pytest.fixture
def server(shared, monkeypatch):
    """The data folder on loopback: its address, and the paths asked for so far."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=shared / "data")) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}", requests
        httpd.shutdown()


@pytest.mark.filterwarnings("error::UserWarning")
def test_local_copy_equals_the_csv(shared, yeast):
    assert_frame_equal(fetch_yeast(shared / "data" / "yeast.RData"), yeast)


def test_downloads_once(server, yeast, tmp_path):
    address, requests = server
    for _ in range(2):
        assert_frame_equal(fetch_yeast(url=f"{address}/yeast.RData", cache=tmp_path), yeast)
    assert requests == ["/yeast.RData"]


def test_a_wrong_download_is_not_kept(server, tmp_path):
    with pytest.raises(ValueError, match="does not match the known hash"):
        fetch_yeast(url=f"{server[0]}/tobacco.csv", cache=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_wrong_local_file(tmp_path):
    file = tmp_path / "yeast.RData"
    with pytest.raises(InputError, match="no such file"):
        fetch_yeast(file)
    file.write_text("something else")
    with pytest.raises(InputError, match="hash differs"):
        fetch_yeast(file)
