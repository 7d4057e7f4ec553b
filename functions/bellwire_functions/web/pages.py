"""Routes for the web pages and their static files. They contain no user data and require no token."""

from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, JSONResponse

from bellwire.errors import NotFoundError

STATIC_DIRECTORY = Path(__file__).with_name("static")
# An allowlist keyed by URL path. A request path is never joined to a directory, so it cannot traverse one.
STATIC_FILES = {
    path.relative_to(STATIC_DIRECTORY).as_posix(): path
    for path in STATIC_DIRECTORY.rglob("*")
    if path.is_file()
}
BASE_CSP = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)
HEADERS = {
    "Content-Security-Policy": f"{BASE_CSP}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # URLs are unversioned, and modules of two releases must not mix.
}

router = APIRouter(include_in_schema=False)


def _build_file_response(request: Request, name: str) -> FileResponse:
    if name not in STATIC_FILES:
        raise NotFoundError(f"Static file {name!r} does not exist")
    frame_ancestors = " ".join(request.app.state.origins) or "'none'"
    headers = HEADERS | {"Content-Security-Policy": f"{BASE_CSP}; frame-ancestors {frame_ancestors}"}
    return FileResponse(STATIC_FILES[name], headers=headers)


@router.get("/app")
@router.get("/app/{screen:path}")
async def get_app_page(request: Request) -> FileResponse:
    return _build_file_response(request, "app/index.html")


@router.get("/console")
async def get_console_page(request: Request) -> FileResponse:
    return _build_file_response(request, "console/index.html")


@router.get("/static/origins.json")
async def get_allowed_origins(request: Request) -> JSONResponse:
    """Return the origins from which a page accepts a token through `postMessage`."""
    return JSONResponse(request.app.state.origins, headers=HEADERS)


@router.get("/static/{name:path}")
async def get_static_file(request: Request, name: str) -> FileResponse:
    return _build_file_response(request, name)
