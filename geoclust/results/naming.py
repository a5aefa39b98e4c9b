"""Parsing of the options `names` and `labels`, which rename regions and columns for display."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from geoclust.errors import GeoclustError
from geoclust.options.option import SupportsItems, to_dict_without_conflicts, to_list
from geoclust.results.data import ResultData
from geoclust.type_aliases import Texts


def format_default_region_name(number: int) -> str:
    return f"Region {number}"


def is_custom_region_name(number: int, name: str) -> bool:
    return name != format_default_region_name(number)


def rename_regions(result: ResultData, names: Texts | None) -> ResultData:
    """Return a copy of `result` whose regions have the `names`, listed in order or by number."""
    if names is None:
        return result
    numbers = result.regions["region"].astype(str)
    names_by_number = parse_region_names(names, numbers.tolist())
    column = numbers.map(names_by_number).fillna(result.regions["name"])
    return replace(result, regions=result.regions.assign(name=column.str.strip()))


def parse_region_names(names: Texts, numbers: list[str]) -> dict[str, str]:
    """Return the names by region number, from a mapping, "number=name" entries or a full list."""
    if isinstance(names, Mapping) or _has_number_prefixes(to_list(names)):
        return parse_key_value_option(names, numbers, "names")
    ordered_names = _parse_ordered_names(to_list(names), len(numbers))
    return parse_key_value_option(dict(zip(numbers, ordered_names, strict=True)), numbers, "names")


def _has_number_prefixes(names: list[object]) -> bool:
    return all(re.match("[0-9]+=", str(name)) for name in names)


def _parse_ordered_names(names: list[object], k: int) -> list[object]:
    """Return exactly `k` names. A single entry is split at its commas."""
    if len(names) == 1 and k > 1:
        names = list(str(names[0]).split(","))
    if len(names) != k:
        raise GeoclustError("name_count_mismatch", count=len(names), region_count=k)
    return names


def parse_key_value_option(
    texts: Texts | None, keys: Collection[str], option: str
) -> dict[str, str]:
    """Return the value of `option` as a dict, from a mapping or entries "key=text,key=text"."""
    if texts is None:
        return {}
    if isinstance(texts, SupportsItems):
        entries = [(str(key), str(text)) for key, text in texts.items()]
    else:
        entries = [
            entry for item in to_list(texts) for entry in _split_keyed_entries(str(item), keys)
        ]
    for key, text in entries:
        if key not in keys or not text:
            raise GeoclustError("text_entry_invalid", option=option, keys=keys, key=key)
    return to_dict_without_conflicts(entries, option)


def _split_keyed_entries(text: str, keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield (key, text) pairs. Both may hold "=" and ",", so only a known key starts a pair."""
    key_pattern = "|".join(map(re.escape, keys))
    for entry in re.split(f", ?(?=(?:{key_pattern})=)", text):
        matching_keys = [key for key in keys if entry.startswith(f"{key}=")]
        key = max(matching_keys, key=len, default=entry.partition("=")[0])
        yield key, entry[len(key) + 1 :]
