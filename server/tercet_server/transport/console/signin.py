"""Signing in with a token.

Browsers send a cookie to every port of its host, so the cookie holds a random key and the token stays here.
"""

import re
import secrets
import threading

from cachetools import TTLCache
from flask import Blueprint, abort, current_app, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from tercet.errors import Unauthenticated
from tercet_server.access.caller import EVERYONE
from tercet_server.api.dispatch import Dispatcher

_LIFETIME_SECONDS = 12 * 3600
_ENDED = "Your sign-in has ended. It lasts 12 hours, or until the server restarts."
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def blueprint(dispatcher: Dispatcher, port: int) -> Blueprint:
    routes, cookie = Blueprint("signin", __name__), f"tercet-{port}"
    signed_in: TTLCache[str, str] = TTLCache(1000, _LIFETIME_SECONDS)
    lock = threading.Lock()

    @routes.before_app_request
    def admit() -> ResponseReturnValue | None:
        if request.routing_exception:
            raise request.routing_exception
        if request.method == "POST" and request.origin not in (None, request.host_url.rstrip("/")):
            abort(403, "The form was sent from another site.")
        if request.endpoint == "static" or request.blueprint == routes.name:
            return None
        roles = getattr(current_app.view_functions[request.endpoint or ""], "roles", EVERYONE)
        with lock:
            token = signed_in.get(request.cookies.get(cookie, ""), "")
        try:
            # The token is checked for every page, so that a revocation holds at once.
            g.caller = dispatcher.admit(token, "This page", roles)
        except Unauthenticated:
            return redirect(url_for("signin.form", then=request.full_path.rstrip("?")))
        return None

    @routes.get("/sign-in")
    def form() -> str:
        with lock:
            token = signed_in.get(request.cookies.get(cookie, ""))
        ended = _ENDED if cookie in request.cookies else ""
        return render_template("signin.html", problem=_refusal(dispatcher, token) if token else ended)

    @routes.post("/sign-in")
    def enter() -> ResponseReturnValue:
        token, key, then = (
            request.form.get("token", "").strip(),
            secrets.token_urlsafe(32),
            request.args.get("then", ""),
        )
        if problem := _refusal(dispatcher, token):
            return render_template("signin.html", problem=problem), 403
        with lock:
            signed_in[key] = token
        response = redirect(then if _OWN_PATH.fullmatch(then) else "/", 303)
        response.set_cookie(cookie, key, httponly=True, samesite="Strict")
        return response

    @routes.post("/sign-out")
    def leave() -> ResponseReturnValue:
        with lock:
            signed_in.pop(request.cookies.get(cookie, ""), None)
        response = redirect(url_for("signin.form"), 303)
        response.delete_cookie(cookie)
        return response

    return routes


def _refusal(dispatcher: Dispatcher, token: str) -> str:
    """Why the token is not accepted, or "" if it is."""
    try:
        dispatcher.authenticate(token)
    except Unauthenticated as error:
        cause = str(error).partition(". ")[0]  # What follows it is advice for programs.
        return f"{cause.removesuffix('.')}."
    return ""
