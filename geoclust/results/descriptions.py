"""Phrases for features, conditions and rules, shared by tables, legends, figures and the page.

A `Phrase` keeps its numbers and lists unformatted, because only a browser knows the reader's
locale. `format_phrase` converts one to text everywhere else.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple, TypeAlias

from geoclust.conditions import Condition, LevelSet, Rule, format_percentage
from geoclust.evaluation.profiles import DistinctiveFeature
from geoclust.results.data import ResultData

PLACEHOLDER = re.compile(r"\{([\w ]+)\}")
MAX_DESCRIPTION_FEATURES = 3  # phrases in a region's description
MAX_CARD_FEATURES = 6  # clustered columns on a region's card in the web page


@dataclass(frozen=True)
class Percentage:
    share: float


@dataclass(frozen=True)
class Alternatives:
    levels: tuple[str, ...]


# A tuple is a sentence: literal text at even indices, its placeholders' values at odd indices.
Phrase: TypeAlias = "str | float | Percentage | Alternatives | tuple[Phrase, ...]"
ColumnLabels: TypeAlias = Mapping[str, str]  # by column name
Sentences: TypeAlias = Mapping[str, str]  # by key of text.json


class RegionDescription(NamedTuple):
    phrases: list[Phrase]  # the rule's conditions if `is_rule`, else the distinctive features
    is_rule: bool
    accuracy: list[Phrase]  # sentences on how well the rule holds; empty without a rule


@cache
def load_english_sentences() -> Sentences:
    return json.loads(files("geoclust.messages").joinpath("text.json").read_text("utf-8"))


def build_phrase(sentence: str, /, **values: Phrase) -> Phrase:
    """Return the template `sentence` split at its placeholders, with `values` substituted."""
    parts = PLACEHOLDER.split(sentence)
    return tuple(values[part] if index % 2 else part for index, part in enumerate(parts))


def format_phrase(phrase: Phrase, decimal_mark: str = ".") -> str:
    if isinstance(phrase, str):
        return phrase
    if isinstance(phrase, tuple):
        return "".join(format_phrase(part, decimal_mark) for part in phrase)
    if isinstance(phrase, Percentage):
        return format_percentage(phrase.share)
    if isinstance(phrase, Alternatives):
        return " / ".join(phrase.levels)
    return repr(phrase + 0.0).removesuffix(".0").replace(".", decimal_mark)


def describe_distinctive_feature(
    feature: DistinctiveFeature, labels: ColumnLabels, sentences: Sentences
) -> Phrase:
    """Return the phrase for `feature`, which must have a `qualifier`."""
    assert feature.qualifier is not None
    label = labels.get(feature.name, feature.name)
    phrase = build_phrase(sentences[feature.qualifier], column=label, level=str(feature.value))
    if not feature.is_series:
        return phrase
    if feature.step_range is None:
        return build_phrase(sentences["throughout"], trait=phrase)
    first, last = (labels.get(step, step) for step in feature.step_range)
    key = "at_step" if first == last else "over_steps"
    return build_phrase(sentences[key], trait=phrase, first=first, last=last)


def _describe_top_features(
    features: Sequence[DistinctiveFeature], labels: ColumnLabels, sentences: Sentences
) -> list[Phrase]:
    distinctive = [feature for feature in features if feature.qualifier][:MAX_DESCRIPTION_FEATURES]
    return [describe_distinctive_feature(feature, labels, sentences) for feature in distinctive]


def format_top_distinctive_features(
    features: Sequence[DistinctiveFeature], labels: ColumnLabels
) -> str:
    """Return a region's English description, as in the column `description` of `regions`."""
    if not features:
        return "no units"
    sentences = load_english_sentences()
    phrases = _describe_top_features(features, labels, sentences)
    return ", ".join(map(format_phrase, phrases)) or sentences["ordinary"].lower()


def resolve_unimputed_column_name(name: str, result: ResultData) -> str:
    """Return the column of `units` for a condition on `name`; for an imputed copy, its source."""
    if name in result.run.added_columns and name not in result.run.means:
        return result.input_columns.get_stored_name(name.removesuffix("_filled"))
    return name


def build_column_label_phrase(
    name: str, result: ResultData, labels: ColumnLabels, sentences: Sentences
) -> Phrase:
    """Return the label of column `name`, with the radius if it is a neighborhood mean."""
    mean = result.run.means.get(name)
    if mean is None:
        return labels.get(name, resolve_unimputed_column_name(name, result))
    label = labels.get(mean.column, mean.column)
    if mean.radius_km:
        return build_phrase(sentences["within_km"], column=label, km=mean.radius_km)
    return build_phrase(sentences["smoothed"], column=label)


def describe_condition(
    condition: Condition, result: ResultData, labels: ColumnLabels, sentences: Sentences
) -> Phrase:
    column = build_column_label_phrase(condition.column, result, labels, sentences)
    if isinstance(condition, LevelSet):
        levels = Alternatives(condition.levels)
        return build_phrase(sentences["among"], column=column, levels=levels)
    lower_bound, upper_bound = condition.lower_bound, condition.upper_bound
    if lower_bound == -math.inf:
        key = "up_to"
    elif upper_bound == math.inf:
        key = "above"
    else:
        key = "between"
    return build_phrase(sentences[key], column=column, low=lower_bound, high=upper_bound)


def _describe_rule_accuracy(rule: Rule, sentences: Sentences) -> list[Phrase]:
    if rule.has_high_false_positive_rate:
        return [sentences["weak"]]
    if rule.is_exact:
        return [sentences["exact"]]
    return [
        build_phrase(sentences["obeyed"], share=Percentage(rule.recall)),
        build_phrase(sentences["elsewhere"], share=Percentage(rule.false_positive_rate)),
    ]


def describe_region(
    index: int,
    features: Sequence[DistinctiveFeature],
    result: ResultData,
    labels: ColumnLabels,
    sentences: Sentences,
) -> RegionDescription:
    """Describe the region at `index` by its rule, or by `features` if that is absent or weak."""
    rule = result.run.rules[index] if result.run.rules else None
    accuracy = _describe_rule_accuracy(rule, sentences) if rule else []
    if rule and not rule.has_high_false_positive_rate:
        phrases = [
            describe_condition(condition, result, labels, sentences)
            for condition in rule.conditions
        ]
        return RegionDescription(phrases or [sentences["all_units"]], True, accuracy)
    clustered = [feature for feature in features if not feature.is_descriptive][:MAX_CARD_FEATURES]
    if not clustered:
        return RegionDescription([], False, accuracy)
    phrases = _describe_top_features(clustered, labels, sentences)
    return RegionDescription(phrases or [sentences["ordinary"]], False, accuracy)
