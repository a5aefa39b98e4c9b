"""The message catalog of web pages and figures, and the loading of a user's translation."""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from os import PathLike

from geoclust.errors import GeoclustError
from geoclust.inputs.readers import vector_files
from geoclust.options.common import TITLE
from geoclust.options.methods import METHODS
from geoclust.results.descriptions import PLACEHOLDER, load_english_sentences
from geoclust.results.metadata import GIVEN_METHOD, GIVEN_METHOD_TITLE
from geoclust.results.naming import is_custom_region_name
from geoclust.type_aliases import FilePath

_PLURAL_FORM = re.compile(r"_(zero|one|two|few|many)$")
_LOCALE = re.compile(r"[A-Za-z]{2,3}(-[A-Za-z]{4})?(-[A-Za-z]{2}|-[0-9]{3})?")


def read_page_asset(file_name: str) -> str:
    return files("geoclust.export.pages").joinpath("assets", file_name).read_text("utf-8")


class MessageCatalog(dict[str, str]):
    """Message templates by key. `KEY_one`, `KEY_few` and so on are the plural forms of `KEY`."""

    def format_message(self, key: str, /, **values: object) -> str:
        return PLACEHOLDER.sub(lambda match: str(values[match[1]]), self[key])

    def translate_default_title(self, title: str) -> str:
        """Return `title` unchanged, or its translation if it is the default title."""
        return self["regions"] if title == TITLE.default else title

    def format_region_name(self, number: int, name: str) -> str:
        """Return `name` if it is a custom name, and otherwise the translated default name."""
        if is_custom_region_name(number, name):
            return name
        return self.format_message("region", number=number)

    def format_context_layer_label(self, layer_name: str | None) -> str:
        return (
            self.format_message("context", name=layer_name)
            if layer_name
            else self["context_unnamed"]
        )


def load_catalog(translation: FilePath | Mapping[str, str] | None) -> MessageCatalog:
    """Return the English catalog, overridden by `translation` (a JSON file or a mapping)."""
    english = dict(load_english_sentences())
    english |= {f"method_{method.name}": method.title for method in METHODS.values()}
    english[f"method_{GIVEN_METHOD}"] = GIVEN_METHOD_TITLE
    translated = _read_translation(translation)
    for key, message in translated.items():
        _validate_translated_message(key, message, english)
    # A translated key drops its English plural forms, which would otherwise take precedence.
    fallbacks = {
        key: template
        for key, template in english.items()
        if _PLURAL_FORM.sub("", key) not in translated
    }
    return MessageCatalog(fallbacks | translated)


def _read_translation(translation: FilePath | Mapping[str, str] | None) -> dict[str, str]:
    if isinstance(translation, str | PathLike):
        try:
            translation = json.loads(vector_files.validate_input_path(translation).read_bytes())
        except (json.JSONDecodeError, UnicodeError) as error:
            raise GeoclustError(
                "translation_not_json", file=str(translation), reason=str(error)
            ) from error
    if translation is not None and not isinstance(translation, Mapping):
        raise GeoclustError("translation_not_mapping")
    return {str(key): str(message) for key, message in (translation or {}).items()}


def _validate_translated_message(key: str, message: str, english: Mapping[str, str]) -> None:
    """Raise if `key` is unknown, or if `message` has an unknown placeholder or is a bad locale."""
    english_message = english.get(_PLURAL_FORM.sub("", key))
    if english_message is None:
        raise GeoclustError("translation_key_unknown", key=key, known=list(english))
    if key == "locale" and not _LOCALE.fullmatch(message):
        raise GeoclustError("translation_locale_invalid", locale=message)
    placeholders = PLACEHOLDER.findall(english_message)
    for placeholder in PLACEHOLDER.findall(message):
        if placeholder not in placeholders:
            expected = [f"{{{name}}}" for name in placeholders] or ["none"]
            raise GeoclustError(
                "translation_placeholder_unknown", key=key, placeholder=placeholder, known=expected
            )
