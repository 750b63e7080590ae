"""Wrapping and truncation of labels to a width in letters."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

MAX_WORD_WIDTH = 24  # letters; a longer run without a space is an identifier, and may be split
# Where a name without spaces breaks best. A prefix such as "2_" stays with its word, as alone it identifies nothing.
IDENTIFIER_BREAKS = re.compile(r"(?<=..[_./-])|(?<=[a-z])(?=[A-Z])")


def _estimate_text_width(text: str) -> float:
    """Return the width in lowercase characters, counting 2 for a wide East Asian one and 1.25 for a capital."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1.25 if char.isupper() else 1 for char in text
    )


def _split_label(text: str, width: int) -> Iterator[str]:
    """Yield words with their trailing spaces. Only an identifier that is wider than `width` is split."""
    for word in re.findall(r"\S+ ?", text):
        # An ordinary name may have one break point, as McDonald and non-smoker do.
        is_identifier = (
            len(IDENTIFIER_BREAKS.findall(word.rstrip())) > 1
            or "_" in word
            or _estimate_text_width(word.rstrip()) > MAX_WORD_WIDTH
        )
        for part in (
            filter(None, IDENTIFIER_BREAKS.split(word))
            if is_identifier and len(word.rstrip()) > width
            else [word]
        ):
            if _estimate_text_width(part.rstrip()) <= MAX_WORD_WIDTH:
                yield part
            else:
                yield from re.findall(rf"\S{{1,{width}}} ?| ", part)


def _wrap_pieces(pieces: Sequence[str], width: int) -> list[str]:
    """Concatenate `pieces` greedily into lines of at most `width` characters, never splitting a piece."""
    wrapped = [""]
    for piece in pieces:
        if wrapped[-1] and len((wrapped[-1] + piece).rstrip()) > width:
            wrapped.append("")
        wrapped[-1] += piece
    return [line.rstrip() for line in wrapped]


def wrap_label(text: str, width: int, max_lines: int = 1) -> str:
    """Wrap `text` to about `width` characters a line. If it exceeds `max_lines`, elide words from its middle."""
    text = " ".join(text.split())
    width = max(int(width * len(text) / max(_estimate_text_width(text), 1)), 4)
    pieces = list(_split_label(text, width))
    wrapped = _wrap_pieces(pieces, width)
    for kept_count in range(min(len(pieces) - 1, width * max_lines), 0, -1):
        if len(wrapped) <= max_lines:
            break
        tail_count = (kept_count + 1) // 3  # suffixes often distinguish names
        head_pieces, tail_pieces = pieces[: kept_count - tail_count], pieces[len(pieces) - tail_count :]
        wrapped = _wrap_pieces([*head_pieces[:-1], head_pieces[-1].rstrip() + "… ", *tail_pieces], width)
    return "\n".join(wrapped)


def wrap_distinct_labels(names: Sequence[str], width: int, max_lines: int = 1) -> list[str]:
    """Apply `wrap_label` to each name. Names whose labels would be identical lose their common prefix instead."""
    labels = [wrap_label(name, width, max_lines) for name in names]
    for label, count in Counter(labels).items():
        duplicate_indices = [k for k in range(len(names)) if labels[k] == label] if count > 1 else []
        texts = [names[k] for k in duplicate_indices]
        if len(set(texts)) > 1:
            common_prefix = "".join(
                chars[0] for chars in takewhile(lambda chars: len(set(chars)) == 1, zip(*texts, strict=False))
            )
            # start of the first word that differs
            start = len(re.sub(rf"(?<![^\W_])[^\W_]{{1,{MAX_WORD_WIDTH}}}$", "", common_prefix))
            endings = ["…" + text[start:] for text in texts] if start else texts
            suffix_labels = wrap_distinct_labels(endings, width, max_lines) if start > 1 else None
            for index, k in enumerate(duplicate_indices):
                labels[k] = (
                    suffix_labels[index] if suffix_labels else wrap_label(names[k], 2 * width, max_lines)
                )
    return labels


def count_lines(text: str) -> int:
    return text.count("\n") + 1
