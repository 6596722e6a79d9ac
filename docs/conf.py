"""Sphinx's settings. The site's source folder is the repository, so a link means the same there as in a checkout."""

import inspect
import typing
from collections.abc import Generator

from sphinx.util.typing import stringify_annotation

project = html_title = "Tercet"
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_click"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 4
default_role = "code"  # Docstrings write code between single backticks.
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_member_order = "bysource"
python_use_unqualified_type_names = True
add_module_names = False
maximum_signature_line_length = 100


def show_what_an_operation_returns(app, what, name, documented, options, arguments, returns):
    """An SDK call is written as a generator of requests, but its caller gets only the generator's return value."""
    if what == "method" and inspect.isgeneratorfunction(function := inspect.unwrap(documented)):
        steps = function.__annotations__.get("return")
        if typing.get_origin(steps) is Generator:
            return arguments, stringify_annotation(typing.get_args(steps)[2], "smart")
    return None


def setup(app):
    app.connect("autodoc-process-signature", show_what_an_operation_returns)
