"""Weka's ARFF files, parsed by scikit-learn's copy of liac-arff. SciPy's parser rejects strings and sparse rows."""

import re
from copy import replace
from pathlib import Path

import pandas as pd
from sklearn.externals import _arff as liac_arff

from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import InputError
from fitbrief.data.frames import read_frame
from fitbrief.data.grid import Grid
from fitbrief.data.options import ReadOptions
from fitbrief.data.resource_limits import check_shape
from fitbrief.data.text_file import count_lines, open_text

# liac-arff has no date type, so dates are read as strings and recognised as in any text file. It also truncates
# fractions in an integer attribute, which the ARFF specification treats as numeric.
ATTRIBUTE = re.compile(r"""(?im)^[ \t]*@attribute[ \t]+('.*?'|".*?"|[^\s{]+)[ \t]*(.*)$""")


def read_arff(path: Path, options: ReadOptions, keep_originals: bool) -> Grid:
    """Read a dense or sparse ARFF file. Nominal attributes keep their declared order."""
    line_count, conversion_log = count_lines(path), ConversionLog()
    with open_text(path, options.encoding, conversion_log) as file:
        text, attribute_count = ATTRIBUTE.subn(_normalise_attribute, file.read().removeprefix("\ufeff"))
    check_shape(line_count - attribute_count, attribute_count, cell_bytes=48)
    try:
        parsed = liac_arff.loads(re.sub(r"(?im)^([ \t]*@relation)\b.*$", r"\1 table", text, count=1))
    except liac_arff.ArffException as error:
        raise InputError(f"The file is damaged, or is not valid ARFF at line {error.line}.") from None
    frame = pd.DataFrame(parsed["data"], columns=[name for name, _ in parsed["attributes"]])
    for name, attribute_type in parsed["attributes"]:
        if isinstance(attribute_type, list):
            frame[name] = pd.Categorical(
                frame[name], [level for level in dict.fromkeys(attribute_type) if level]
            )
    return replace(read_frame(frame, options, keep_originals), conversion_log=conversion_log)


def _normalise_attribute(declaration: re.Match[str]) -> str:
    """Return the matched @attribute line with a date type as "string" and any numeric type as "numeric"."""
    name, attribute_type = declaration.groups()
    attribute_type = re.sub(r"(?i)^date\b.*", "string", attribute_type)
    return f"@attribute {name} {re.sub(r'(?i)^(integer|real|numeric)\b.*', 'numeric', attribute_type)}"
