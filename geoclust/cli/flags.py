"""Building click options from the declarations, and grouping them into sections of the help."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import click

from geoclust.errors import GeoclustError
from geoclust.options import common
from geoclust.options.methods import METHOD, merge_options_of_all_methods
from geoclust.options.option import Option

CommandCallback = Callable[..., None]
Decorator = Callable[[CommandCallback], CommandCallback]

_METAVARS = {
    "integer": "N",
    "number": "X",
    "numbers": "X,...",
    "columns": "COLUMNS",
    "column": "COLUMN",
    "pairs": "KEY=TEXT",
}
_MAX_METAVAR_CHOICES = 5  # any more are listed in the help text, to keep the metavar on one line
_SHORT_FLAGS = {"columns": "-c", "k": "-k", "method": "-m", "methods": "-m"}


def _get_option_names(*options: Option) -> tuple[str, ...]:
    return tuple(option.name for option in options)


_MAIN_OPTION_NAMES = _get_option_names(
    common.REGIONS, common.COLUMNS, common.K, METHOD, common.COMPARED_METHODS
)
_COMMAND_SPECIFIC_NAMES = _get_option_names(common.VARY, common.AGAINST, common.BY)
# Click parameter names by heading. A flag appears in the first section that lists it.
_HELP_SECTIONS = {
    "Usual options": (
        *_MAIN_OPTION_NAMES,
        *_COMMAND_SPECIFIC_NAMES,
        "id",
        "results",
        "output",
        "map",
        "overwrite",
    ),
    "Size and shape of the regions": _get_option_names(
        common.CONTIGUOUS,
        common.SIZE,
        *common.SIZE_BOUND_OPTIONS,
        common.WITHIN,
        *common.CONSTRAINT_OPTIONS,
    ),
    "The map": (*_get_option_names(*common.PAGE_OPTIONS), "store_names"),
    "Reading the input": _get_option_names(*common.READ_OPTIONS),
    "Values": _get_option_names(
        *common.MISSING_VALUE_OPTIONS, *common.COLUMN_OPTIONS, common.DISSIMILARITY
    ),
    "Neighbours": _get_option_names(*common.GRAPH_OPTIONS, common.ISLANDS),
    "Tuning a method": _get_option_names(*merge_options_of_all_methods()),
    "Further results": ("stability", "dendrogram", "curve", "planes", "as_json"),
    "Running": _get_option_names(common.SEED, *common.EXECUTION_OPTIONS, common.SCHEDULER),
}


class OutputOptions(NamedTuple):
    """The flags that control a command's output. Each field is named after its click parameter."""

    output: str | None = None
    results: tuple[str, ...] = ()  # the values of -o, in commands where it is repeatable
    map: str | None = None
    dendrogram: str | None = None
    curve: str | None = None
    planes: str | None = None
    overwrite: bool = False
    as_json: bool = False


def split_output_and_library_options(
    params: Mapping[str, Any],
) -> tuple[OutputOptions, dict[str, object]]:
    """Return the click `params` that were set, as output options and library options."""
    options = {name: value for name, value in params.items() if value not in (None, ())}
    output_values = {name: options.pop(name) for name in OutputOptions._fields if name in options}
    return OutputOptions(**output_values), options


def make_output_path_decorator(*param_decls: str, help: str) -> Decorator:
    """Return a decorator that adds a click option for one output path."""
    return click.option(
        *param_decls, metavar="FILE", help=help, multiple=True, callback=_get_single_flag_value
    )


def _get_single_flag_value(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> str | None:
    """Return the flag's value or None. Raise if `values` differ, where click keeps the last."""
    if len(set(values)) > 1:
        raise GeoclustError("flag_repeated", flag=param.opts[-1], values=values)
    return values[0] if values else None


def make_click_options_decorator(
    declarations: Iterable[Option], required: bool = False
) -> Decorator:
    """Return a decorator that adds a click option for each of `declarations`.

    Values are passed on as strings: the library validates them, as it does Python arguments.
    """

    def decorate_command(command: CommandCallback) -> CommandCallback:
        for option in reversed(list(declarations)):
            command = _build_click_option(option, required)(command)
        return command

    return decorate_command


def _build_click_option(option: Option, required: bool) -> Decorator:
    flag = "--" + option.name.replace("_", "-")
    help_text = option.help
    if option.kind == "flag":
        switch_decl = f"{flag}/--no-{flag[2:]}" if option.default else flag
        return click.option(switch_decl, option.name, help=help_text, is_flag=True, default=None)
    value_metavar = _METAVARS.get(option.kind, "" if option.choices else "TEXT")
    metavar = "|".join(filter(None, [value_metavar, *option.choices]))
    if len(option.choices) > _MAX_METAVAR_CHOICES:
        metavar = option.name.upper()
        help_text += f" One of {', '.join(option.choices)}."
    if option.default is not None:
        help_text += f"  [default: {option.default_text}]"
    if option.per_column:
        metavar = "NAME=A,B,..." if option.kind == "columns" else f"COLUMN={metavar}"
    if option.per_size:
        metavar = f"[COLUMN=]{metavar}"
    param_decls = [*filter(None, [_SHORT_FLAGS.get(option.name)]), flag, option.name]
    return click.option(
        *param_decls,
        help=help_text,
        metavar=metavar,
        multiple=True,
        callback=None if option.is_repeatable else _get_single_flag_value,
        required=required,
    )


class GroupedHelpCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        help_records = {
            param.name: help_record
            for param in self.get_params(ctx)
            if isinstance(param, click.Option) and (help_record := param.get_help_record(ctx))
        }
        for heading, names in _HELP_SECTIONS.items():
            section_records = [help_records.pop(name) for name in names if name in help_records]
            _write_help_section(formatter, heading, section_records)
        _write_help_section(formatter, "Other options", list(help_records.values()))


def _write_help_section(
    formatter: click.HelpFormatter, heading: str, help_records: list[tuple[str, str]]
) -> None:
    if help_records:
        with formatter.section(heading):
            formatter.write_dl(help_records, col_max=24)
