"""The routes. A page is a function of its address, so Back and reload need nothing of their own.

Work that is not done in a moment is answered with 202 and its progress, and the page's script asks again.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from truetalent.app import curves, questions, uploads
from truetalent.app.jobs import CANCELLED, Job, Jobs
from truetalent.app.rendering import asset, fragment, templates
from truetalent.app.tasks import Answer, Download, Failure, Profile, Task
from truetalent.app.uploads import Uploads
from truetalent.app.visits import Visit, address
from truetalent.data import BATTING, CREDIT
from truetalent.errors import Error, plural
from truetalent.version import __version__

_PATIENCE_SECONDS = 0.7  # for which a request waits on the worker, before it shows progress instead
_DEMO = {"entity": "player", "kind": "trials", "top": "h", "bottom": "ab", "min_trials": "50"}
_DEMO |= {"only1": "year", "test1": "==", "than1": "2025"}
_FORGOTTEN = "That file is no longer open. Drop it here again, and go back to pick up where you were."
_PAGES = (*questions.QUESTIONS, "one", "record", "data", "open")


class _Waiting(Exception):
    def __init__(self, job: Job) -> None:
        label, share = job.progress
        seconds = int(time.monotonic() - job.created)
        self.progress = {"label": label, "share": share, "seconds": seconds, "task": job.task.id}


class Site:
    def __init__(self, jobs: Jobs, stop: Callable[[], None]) -> None:
        self.jobs, self.stop, self.uploads = jobs, stop, Uploads()
        self.tables: dict[str, Visit] = {}  # whose rows have links, by the id of the task that made them
        self.demo_id = ""

    def application(self) -> Starlette:
        style, script = asset("report.css", "app.css"), asset("report.js", "app.js")
        return Starlette(
            routes=[
                Route("/", self.home),
                Route("/app.css", lambda _: Response(style, media_type="text/css")),
                Route("/app.js", lambda _: Response(script, media_type="text/javascript")),
                Route("/upload", self.upload, methods=["POST"]),
                Route("/cancel", self.cancel, methods=["POST"]),
                Route("/quit", self.quit, methods=["POST"]),
                Route("/demo", self.demo),
                Route("/row", self.row),
                *(Route(f"/{part}", self.part, name=part) for part in ("pictures", "attempts", "download")),
                *(Route(f"/{page}", self.page, name=page) for page in _PAGES),
            ]
        )

    def home(self, request: Request) -> Response:
        return self._home()

    async def upload(self, request: Request) -> Response:
        """The body is the file itself."""
        if "transfer-encoding" in request.headers:  # so that the stated length is the true one
            return Response(status_code=411)
        if int(request.headers.get("content-length", 0)) > uploads.MAX_UPLOAD_BYTES:
            return JSONResponse({"error": uploads.TOO_LARGE}, 413)
        try:
            name = request.query_params.get("name", uploads.PASTED)
            upload = await run_in_threadpool(self.uploads.add, name, await request.body())
        except (Error, ClientDisconnect) as error:
            return JSONResponse({"error": str(error)})
        return JSONResponse({"next": address("open", {"file": upload.id})})

    def demo(self, request: Request) -> Response:
        self.demo_id = self.uploads.add(BATTING.name, BATTING.read_bytes()).id
        return RedirectResponse(address("talent", {"file": self.demo_id} | _DEMO), 303)

    def cancel(self, request: Request) -> Response:
        self.jobs.cancel(request.query_params.get("task", ""))
        return Response(status_code=204)

    def quit(self, request: Request) -> Response:
        self.stop()
        return Response(status_code=204)

    def row(self, request: Request) -> Response:
        """A table's links are short, since it may have 200,000. Each leads on to a whole address."""
        if not (visit := self.tables.get(request.query_params.get("table", ""))):
            return self._home(Failure(_FORGOTTEN, "drop"))
        return RedirectResponse(visit.link("one", of=visit.page, row=request.query_params.get("row", "")), 303)

    def page(self, request: Request) -> Response:
        visit = self._visit(_last_step(request), dict(request.query_params))
        if visit.page != "record":
            if visit.upload is None:
                return self._home(Failure(_FORGOTTEN, "drop"))
            try:
                profile = self._outcome(visit.task("profile"))
            except _Waiting as waiting:
                return self._render("reading.html", 202, visit=visit, progress=waiting.progress)
            if not isinstance(profile, Profile):
                return self._unread(visit, profile)
            visit = replace(visit, profile=profile)
            if visit.page == "open":
                first = next((page for page in ("ratings", "talent") if profile.guesses[page]), "data")
                return RedirectResponse(address(first, visit.file), 303)
        if visit.page == "data":
            return self._reading(visit)
        return self._question(visit)

    def part(self, request: Request) -> Response:
        """Of the page that `page` names, whose fields all stand in the address."""
        values = dict(request.query_params)
        visit = self._visit(values.pop("page", ""), values)
        if visit.page not in (*questions.QUESTIONS, "one", "record") or (visit.page != "record" and not visit.upload):
            return HTMLResponse(fragment("failure", _FORGOTTEN))
        try:
            outcome = self._outcome(visit.task(_last_step(request)))
        except _Waiting as waiting:
            return HTMLResponse(fragment("progress", waiting.progress), 202)
        if isinstance(outcome, Download):
            named = {"content-disposition": f"attachment; filename*=utf-8''{quote(outcome.name)}"}
            return Response(outcome.content, headers=named, media_type="application/octet-stream")
        return HTMLResponse(fragment("failure", outcome.message) if isinstance(outcome, Failure) else outcome)

    def _visit(self, page: str, asked: dict[str, str]) -> Visit:
        upload = None if page == "record" else self.uploads.kept.get(asked.get("file", ""))
        if upload:
            upload = replace(
                upload, sheet=asked.get("sheet", "").strip() or None, encoding=asked.get("encoding") or None
            )
        return Visit(page, asked, upload)

    def _outcome(self, task: Task) -> Any:
        job = self.jobs.ask(task)
        if not job.done.wait(_PATIENCE_SECONDS) or job.outcome is CANCELLED:
            raise _Waiting(job)
        return job.outcome

    def _question(self, visit: Visit) -> Response:
        template, task = "curve.html" if visit.page == "curve" else "question.html", visit.task("answer")
        if not visit.ready:
            return self._render(template, visit=visit)
        try:
            outcome = self._outcome(task)
        except _Waiting as waiting:
            return self._render(template, 202, visit=visit, progress=waiting.progress)
        if not isinstance(outcome, Answer):
            return self._render(template, visit=replace(visit, failed=True), failure=outcome)
        self.tables[task.id] = Visit(visit.page, visit.values)
        visit = replace(visit, asked=visit.asked | outcome.filled)
        return self._render(template, visit=visit, answer=outcome)

    def _unread(self, visit: Visit, failure: Failure) -> Response:
        """The mistake stands where the file came in, and what was pasted is there again."""
        if visit.page != "open" or not visit.upload:
            field = failure.field or next((name for name in ("sheet", "encoding") if visit.asked.get(name)), "")
            return self._reading(replace(visit, page="data"), failure._replace(field=field))
        if visit.upload.name == uploads.PASTED:
            return self._home(Failure(failure.message, "paste"), pasted=visit.upload.content.decode(errors="replace"))
        return self._home(Failure(failure.message, "drop"), unread=address("data", visit.file))

    def _reading(self, visit: Visit, failure: Failure | None = None) -> Response:
        """A workbook's sheets are listed even if the one that was chosen cannot be read."""
        try:
            sheets = self._outcome(visit.task("sheets"))
        except _Waiting as waiting:
            return self._render("reading.html", 202, visit=visit, progress=waiting.progress)
        return self._render(
            "data.html", visit=visit, failure=failure, sheets=sheets if isinstance(sheets, list) else []
        )

    def _home(self, failure: Failure | None = None, pasted: str = "", unread: str = "") -> Response:
        opened = [(one.name, address("open", {"file": one.id})) for one in reversed(self.uploads.kept.values())]
        given: dict[str, Any] = {"pasted": pasted, "unread": unread, "opened": [] if failure else opened}
        return self._render("home.html", visit=Visit("home", {}), failure=failure, uploads=uploads, **given)

    def _render(self, template: str, status: int = 200, **given: Any) -> Response:
        upload = given["visit"].upload
        context = dict.fromkeys(["answer", "failure", "progress"]) | given
        context |= {"questions": questions, "KNOTS": curves.KNOTS, "version": __version__, "plural": plural}
        context["credit"] = CREDIT if upload and upload.id == self.demo_id else ""
        return HTMLResponse(templates().get_template(template).render(context), status)


def _last_step(request: Request) -> str:
    return request.url.path.rpartition("/")[2]
