"""The Flask application: its guards, its error pages and its parts."""

import logging

from flask import Flask, Response, g, render_template
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException, SecurityError

from tercet.errors import InvalidInput, NotFound, PermissionDenied, TercetError, Unavailable
from tercet_server.api.dispatch import Dispatcher
from tercet_server.runtime.backend import Backend
from tercet_server.transport.console import formatting, pages, signin

logger = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",  # so that erased text does not live on in the browser's cache
}
_ERROR_PAGES = {
    InvalidInput: (400, "That cannot be asked"),
    PermissionDenied: (403, "Not allowed"),
    NotFound: (404, "Not found"),
    Unavailable: (503, "Unavailable"),
}
_FAILED = (500, "Something is wrong")


def create_app(backend: Backend, dispatcher: Dispatcher, port: int) -> Flask:
    app = Flask(__name__)
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]  # against DNS rebinding
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "undefined": StrictUndefined}
    app.jinja_env.filters.update(formatting.FILTERS)
    app.jinja_env.globals.update(formatting.FUNCTIONS)
    app.register_blueprint(signin.blueprint(dispatcher, port))
    app.register_blueprint(pages.blueprint)
    for endpoint, view in app.view_functions.items():
        if endpoint.startswith(f"{pages.blueprint.name}."):
            app.view_functions[endpoint] = dispatcher.call("Console")(view)
    app.register_error_handler(Exception, _error_page)

    @app.before_request
    def provide_backend() -> None:
        g.backend = backend

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _error_page(error: Exception) -> Response:
    if isinstance(error, SecurityError):
        return Response("The console answers only to 127.0.0.1 and localhost.", 400, mimetype="text/plain")
    if isinstance(error, HTTPException):
        status, title, message = error.code or 500, error.name, error.description
    elif isinstance(error, TercetError):
        status, title = next((page for kind, page in _ERROR_PAGES.items() if isinstance(error, kind)), _FAILED)
        message = str(error)
    else:
        logger.error("A page of the console failed.", exc_info=error)
        (status, title), message = _FAILED, "The page failed; see the server's log."
    return Response(render_template("error.html", title=title, message=message), status)
