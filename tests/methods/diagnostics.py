"""Assertions on the methods' errors and warnings."""

from contextlib import contextmanager

import pytest

from geoclust import GeoclustWarning
from geoclust.messages import load_templates

# The documented openings: an error that is proved, and one that reports a failed search.
IMPOSSIBLE = {code for code, text in load_templates().items() if text.startswith("Impossible")}
NOT_FOUND = {code for code, text in load_templates().items() if text.startswith("Not found")}


def assert_diagnostic(error, code, params):
    """Assert the code and at least `params`. A nested diagnostic is given as (code, params)."""
    _assert_matches({"code": error.code, "params": error.params}, code, params)


def _assert_matches(diagnostic, code, params):
    assert diagnostic["code"] == code
    for name, expected in params.items():
        if isinstance(expected, tuple):
            _assert_matches(diagnostic["params"][name], *expected)
        else:
            assert diagnostic["params"][name] == expected


@contextmanager
def warns_code(code, **params):
    """Expect a GeoclustWarning with this code and at least these parameters."""
    with pytest.warns(GeoclustWarning) as caught:
        yield
    by_code = {getattr(record.message, "code", None): record.message for record in caught}
    assert_diagnostic(by_code[code], code, params)
