"""The page's files. They hold no data, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from voicefit.serve.errors import ApiError

# Stated here, since some systems' own tables call a script text/plain, which browsers refuse to run.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _TYPES}

router = APIRouter(include_in_schema=False)


@router.get("/")
def home() -> Response:
    return RedirectResponse("/enrol")


@router.get("/enrol")
def page() -> Response:
    return asset("index.html")


@router.get("/enrol/{name}")
def asset(name: str) -> Response:
    if name not in _FILES:
        raise ApiError(404, "The page has no such file. Open /enrol.")
    return Response(_FILES[name].read_bytes(), media_type=_TYPES[_FILES[name].suffix])
