"""Errors and warnings. Each holds a `Diagnostic`: a code, parameters and the options it advises."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from geoclust.messages import UNCLASSIFIED, Diagnostic, build_diagnostic, load_templates


class _DiagnosticException(Exception):
    def __init__(self, code: str | Diagnostic, /, **params: object) -> None:
        self.diagnostic = _to_diagnostic(code, params)
        self.code = self.diagnostic.code
        self.params = self.diagnostic.params
        self.options = self.diagnostic.options
        super().__init__(str(self.diagnostic))

    def __reduce__(self) -> tuple[type, tuple[Diagnostic]]:
        return type(self), (self.diagnostic,)


class GeoclustError(_DiagnosticException, ValueError):
    """Bad input or usage. The message names the cause and how to correct it.

    Attributes
    ----------
    code : str
        The kind of error, such as ``"missing_values"``. Test this, as the message may change.
    params : dict
        The values in the message, by name. A long list is truncated to its first 40 items.
    options : list of tuple
        The (option, value) pairs that the message advises, as in ``("missing", "drop")``. The
        value is None where it advises none.
    """


class UnreachableKError(GeoclustError):
    """No partition was found for this k, though one may exist for another k."""


class GeoclustWarning(_DiagnosticException, UserWarning):
    """Data that was excluded, renamed or imputed, or a result that needs checking.

    It has the attributes `code`, `params` and `options` of a `GeoclustError`.
    """


_collector: ContextVar[tuple[list[Diagnostic], bool] | None] = ContextVar("warnings", default=None)


def warn(code: str | Diagnostic, /, **params: object) -> None:
    """Issue a `GeoclustWarning` once, and add it to the active `collect_warnings` list."""
    diagnostic = _to_diagnostic(code, params)
    collected, quiet = _collector.get() or ([], False)
    if diagnostic not in collected:
        collected.append(diagnostic)
        if not quiet:
            warnings.warn(GeoclustWarning(diagnostic), stacklevel=2)


@contextmanager
def collect_warnings(*, quiet: bool = False) -> Iterator[list[Diagnostic]]:
    """Yield the list of the block's warnings. With `quiet`, they are collected but not issued."""
    collected: list[Diagnostic] = []
    token = _collector.set((collected, quiet))
    try:
        yield collected
    finally:
        _collector.reset(token)


def _to_diagnostic(code: str | Diagnostic, params: dict[str, object]) -> Diagnostic:
    if isinstance(code, Diagnostic):
        return code
    if code not in load_templates():  # libraries rebuild an exception from its text
        return Diagnostic(UNCLASSIFIED, {}, (code,))
    return build_diagnostic(code, **params)
