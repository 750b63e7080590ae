"""The Jinja environment: autoescaped, strict, and sandboxed, because a study's templates must not execute code."""

import base64
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib.metadata import version
from importlib.resources import files
from statistics import fmean
from types import CodeType
from typing import Any

import numpy as np
from jinja2 import (
    ChoiceLoader,
    DictLoader,
    Environment,
    FileSystemBytecodeCache,
    PackageLoader,
    PrefixLoader,
    StrictUndefined,
)
from jinja2.bccache import Bucket
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup
from pydantic import BaseModel

from fitbrief.templates import labels, notation, numbers
from fitbrief.templates.claims import Claims
from fitbrief.templates.cutoff_tables import CutoffTables
from fitbrief.templates.mixed_tables import MixedTables
from fitbrief.templates.points_card import PointsCard
from fitbrief.templates.validation_tables import ValidationTableBuilder

FONT_STYLES = ("Regular", "It", "Semibold")
MIN_CONTRAST_RATIO = 4.5  # the WCAG AA minimum for text


class _Sandbox(SandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Extend Jinja's check to block all attributes of NumPy values, and those that `BaseModel` defines."""
        # Arrays and pydantic's models have methods that read and write files.
        is_blocked = isinstance(obj, np.ndarray | np.generic) or (
            attr in vars(BaseModel) and isinstance(obj, BaseModel)
        )
        return not is_blocked and super().is_safe_attribute(obj, attr, value)


class _BytecodeCache(FileSystemBytecodeCache):
    """Caches the built-in templates' bytecode in memory and in a private temporary directory.

    Compiling a template, and even unmarshalling it, is slower than rendering it.
    """

    @cached_property
    def _loaded_code(self) -> dict[tuple[str, str], CodeType | None]:
        return {}

    def load_bytecode(self, bucket: Bucket) -> None:
        """Set `bucket.code` from memory, or else from the bucket's file."""
        key = bucket.key, bucket.checksum
        if not self._loaded_code.get(key):
            super().load_bytecode(bucket)
            self._loaded_code[key] = bucket.code
        bucket.code = self._loaded_code[key]

    def get_bucket(self, environment: Environment, name: str, filename: str | None, source: str) -> Bucket:
        """Return the cached bucket, or an empty one if the template has no file or the cache is unreadable."""
        with suppress(OSError, EOFError, pickle.PickleError):
            if filename:
                return super().get_bucket(environment, name, filename, source)
        return Bucket(environment, "", "")

    def set_bucket(self, bucket: Bucket) -> None:
        """Store `bucket` if it has a key, ignoring write errors."""
        with suppress(OSError):
            if bucket.key:
                super().set_bucket(bucket)


@cache
def _get_bytecode_cache() -> _BytecodeCache | None:
    with suppress(OSError, RuntimeError):  # no private writable directory exists
        return _BytecodeCache(pattern=f"fitbrief-{version('fitbrief')}-{version('jinja2')}-%s.cache")
    return None


class MacroNamespace:
    """Resolves an attribute to the macro of that name in the first of `templates` to define it, and strips
    its output.
    """

    def __init__(self, env: SandboxedEnvironment, templates: Sequence[str]) -> None:
        self._env, self._templates = env, templates

    def __getattr__(self, name: str) -> Callable[..., Markup]:
        for template in self._templates:
            if macro := getattr(self._env.get_template(template).module, name, None):
                return lambda *args, **kwargs: Markup(macro(*args, **kwargs).strip(" \n"))
        raise AttributeError(name)


def strip_tags(html: str) -> str:
    """Return the text of `html`, with tags removed, entities decoded and whitespace collapsed."""
    return Markup(html).striptags()


def format_paragraphs(text: str) -> Markup:
    """Convert `text` to escaped HTML paragraphs, split at empty lines. Nothing else is interpreted as markup."""
    return Markup("").join(
        Markup("<p>{}</p>").format(paragraph) for paragraph in re.split(r"\n\s*\n", text.strip()) if paragraph
    )


def ensure_contrast(colour: str) -> str:
    """Darken the "#rrggbb" `colour` until its contrast ratio on white is 1.2 times `MIN_CONTRAST_RATIO`."""
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    while 1.05 / (rgb**2.2 @ [0.2126, 0.7152, 0.0722] + 0.05) < MIN_CONTRAST_RATIO * 1.2:
        rgb *= 0.95
    return "#" + bytes((rgb * 255).round().astype(int).tolist()).hex()


def read_font_file(font_style: str, extension: str) -> bytes:
    """Return the bytes of the bundled Source Sans 3 font in `font_style`, with `extension` "ttf" or "woff2"."""
    return (files("fitbrief.templates") / "fonts" / f"SourceSans3-{font_style}.{extension}").read_bytes()


def make_font_url(font_style: str, medium: str | None) -> str:
    """Return a font's CSS URL: a data URL if `medium` is "screen", else a "font:" URL, as WeasyPrint parses
    data URLs slowly.
    """
    if font_style not in FONT_STYLES or medium != "screen":
        return f"font:{font_style}"
    return "data:font/woff2;base64," + base64.b64encode(read_font_file(font_style, "woff2")).decode()


def make_environment(overrides: Mapping[str, str]) -> SandboxedEnvironment:
    """Return the sandboxed Jinja environment with fitbrief's filters and globals.

    `overrides` maps template names to sources. They take precedence, and can extend a built-in template as
    "fitbrief/NAME".
    """
    package_loader = PackageLoader("fitbrief.templates", ".")
    env = _Sandbox(
        loader=ChoiceLoader(
            [DictLoader(overrides), package_loader, PrefixLoader({"fitbrief": package_loader})]
        ),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=["jinja2.ext.do"],
        auto_reload=False,
        bytecode_cache=_get_bytecode_cache(),
    )
    env.filters |= {
        "n": numbers.format_fixed,
        "sig": numbers.format_significant,
        "exact": numbers.format_exact,
        "pct": numbers.format_percent,
        "exact_pct": numbers.format_exact_percent,
        "change": numbers.format_percent_change,
        "gain": lambda estimate: numbers.format_gain(estimate.value, estimate.low, estimate.high),
        "aligned": numbers.align_decimal_points,
        "odds": numbers.format_odds_ratio,
        "p": numbers.format_p_value,
        "p_bound": numbers.format_p_bound,
        "about": numbers.format_approximate,
        "one_in": numbers.format_reciprocal,
        "listed": labels.format_list,
        "counted": labels.format_quantity,
        "method": lambda name: labels.MODEL_PHRASES.get(name, name),
        "source": lambda name: labels.MODEL_SOURCES.get(name, name),
        "opening": labels.format_sentence_start,
        "alike": numbers.format_with_common_decimals,
        "times": lambda count: "twice" if count == 2 else f"{count} times",
        "spelt": labels.format_cardinal,
        "nth": labels.format_ordinal,
        "scaling": labels.SCALING_NAMES.__getitem__,
        "mean": fmean,
        "points": lambda proportion: 100 * proportion,
        "correction": numbers.format_correction,
        "step": notation.format_contrast,
        "extreme_levels": notation.format_extreme_levels,
        "paragraphs": format_paragraphs,
        "readable": ensure_contrast,
    }
    env.tests["known"] = numbers.is_finite
    env.globals |= {
        "font": make_font_url,
        "claims": Claims,
        "cutoff_tables": CutoffTables,
        "points_card": PointsCard,
        "mixed_tables": MixedTables,
        "validation": ValidationTableBuilder,
        "finding_names": labels.FINDING_NAMES,
        "left_out_because": labels.EXCLUSION_REASONS,
    }
    return env
