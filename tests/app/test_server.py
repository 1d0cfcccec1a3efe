"""Who is let in, what is left behind, and the caps on the worker."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from app.conftest import running
from app.tables import seasons
from truetalent.app import uploads
from truetalent.app.jobs import Jobs
from truetalent.app.tasks import Task
from truetalent.cli import main


def ask(address, path, body=None, **headers):
    """`path` may hold {secret}. Gives the status, the headers and the text."""
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)
    connection.request("POST" if body else "GET", path.format(secret=parts.query[4:]), body, headers)
    response = connection.getresponse()
    return response.status, response.headers, response.read().decode()


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/?key={secret}", {}, 303),
        ("/{secret}/", {}, 200),
        ("/", {}, 403),
        ("/?key=%C3%A9", {}, 403),
        ("/app.js", {}, 403),
        ("/{secret}x/", {}, 403),
        ("/{secret}/", {"Host": "elsewhere.example"}, 403),
        ("/{secret}/", {"Origin": "http://elsewhere.example"}, 403),
        ("/{secret}/", {"Origin": "null"}, 403),
        ("/{secret}/home.html", {}, 404),
        ("/{secret}/quit", {}, 405),
    ],
)
def test_only_its_own_address_is_let_in(address, path, headers, status):
    found, answered, _ = ask(address, path, **headers)
    assert (found, answered["cache-control"], answered["set-cookie"]) == (status, "no-store", None)


def test_an_upload_past_the_cap_is_refused_before_it_is_read(address):
    status, _, text = ask(address, "/{secret}/upload", b"a", **{"Content-Length": uploads.MAX_UPLOAD_BYTES + 1})
    assert (status, "over 200 MB" in text) == (413, True)
    assert ask(address, "/{secret}/upload", iter([b"a"]))[0] == 411


def test_a_path_is_never_opened(address, tmp_path):
    (tmp_path / "mine.csv").write_bytes(seasons())
    assert "no longer open" in ask(address, f"/{{secret}}/data?file={tmp_path / 'mine.csv'}")[2]
    sent = json.loads(ask(address, f"/{{secret}}/upload?name={tmp_path / 'mine.csv'}", b"a,b\n1,2\n")[2])
    while (page := ask(address, "/{secret}/" + sent["next"].replace("open", "data")))[0] == 202:
        pass
    assert ("1 row and 2 columns" in page[2], str(tmp_path) in page[2]) == (True, False)
    assert (tmp_path / "mine.csv").read_bytes() == seasons()


def test_quitting_leaves_no_file_and_no_process(tmp_path):
    with running(tmp_path) as (server, address):
        ask(address, "/{secret}/upload", seasons())
        children = psutil.Process(server.pid).children(recursive=True)
        ask(address, "/{secret}/quit", b" ")
        assert server.wait(30) == 0
    psutil.wait_procs(children, timeout=0.2)
    assert list(tmp_path.iterdir()) == []
    assert [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE] == []


def test_a_port_in_use_is_explained(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="2"):
        main(["app", "--no-browser", "--port", str(taken.getsockname()[1])])
    assert "Choose another" in capsys.readouterr().err


@pytest.mark.parametrize(("cap", "words"), [({"seconds": 0.01}, "was stopped after"), ({"memory": 1}, "GB of memory")])
def test_work_past_a_cap_is_stopped(tmp_path, cap, words):
    with Jobs(str(tmp_path), **cap) as jobs:
        job = jobs.ask(Task("answer", "record", None))
        assert job.done.wait(60)
    assert words in job.outcome.message


def test_cancel_leaves_another_tabs_work_alone(tmp_path):
    jobs = Jobs(str(tmp_path))  # not entered, so nothing is run
    mine, theirs = (jobs.ask(Task("answer", page, None)) for page in ("talent", "record"))
    jobs.cancel(mine.task.id)
    assert (mine.cancelled, theirs.cancelled) == (True, False)


def test_the_oldest_files_are_forgotten(monkeypatch):
    monkeypatch.setattr(uploads, "KEPT_BYTES", 10)
    held = uploads.Uploads()
    for name in ("a", "b", "a", "c"):
        held.add(name, b"12345")
    assert [upload.name for upload in held.kept.values()] == ["a", "c"]
