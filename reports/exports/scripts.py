"""Exports as a Python module and as an R function."""

from collections.abc import Sequence

from fitbrief.analyses.prediction_tools.expression import Expression
from fitbrief.reports.exports.syntax import SYMBOLS, Syntax

PYTHON_MODULE = '''"""A model exported by fitbrief. It needs only the standard library."""

import math


def _read_text(value):
    if value is None or str(value) in ("nan", "<NA>"):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


def _read_number(value):
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _find_level(value, levels):
    return levels.index(_read_text(value)) + 1 if _read_text(value) in levels else 0


def evaluate(row):
    """Return every output for `row`, a mapping of column names to values. `flag` says why they are None or doubtful."""
{steps}
    outputs = {{{outputs}}}
    return dict(dict.fromkeys(outputs) if {refusal_count} else outputs, flag={flag}.strip())


def predict(row):
    """Return the prediction for `row`. Raise ValueError if there is none, and warn if it is doubtful."""
    import warnings

    outputs = evaluate(row)
    if outputs["prediction"] is None:
        raise ValueError(outputs["flag"])
    if outputs["flag"]:
        warnings.warn(outputs["flag"], stacklevel=2)
    return outputs["prediction"]
'''

R_SCRIPT = """# A model exported by fitbrief. It needs only base R.
# predict_model(subjects) returns a data frame with a row for each row of the data frame `subjects`.
# Its column `flag` says why a prediction is NA or doubtful.
predict_model <- function(subjects) {{
  absent <- setdiff(c({names}), names(subjects))
  if (length(absent)) stop("The model needs the columns: ", paste(absent, collapse = ", "))
  read_text <- function(value) if (is.na(value)) "" else trimws(format(value, scientific = FALSE, digits = 15))
  read_number <- function(value) {{
    if (is.factor(value)) value <- as.character(value)
    suppressWarnings(as.numeric(value))
  }}
  evaluate <- function(row) {{
{steps}
    outputs <- list({outputs})
    if ({refusal_count} > 0) outputs[] <- NA
    c(outputs, trimws({flag}))
  }}
  rows <- lapply(seq_len(nrow(subjects)), function(i) evaluate(subjects[i, , drop = FALSE]))
  output_names <- c({output_names})
  columns <- lapply(seq_along(output_names), function(j) unlist(lapply(rows, `[[`, j)))
  stats::setNames(list2DF(columns), output_names)
}}
"""


class PythonSyntax(Syntax):
    symbols = SYMBOLS | {"equal": "==", "or": "or", "concatenate": "+"}
    patterns = frozendict(
        {
            "input": "_read_number({0})",
            "is_missing": '(_read_text({0}) == "")',
            "is_not_number": '(_read_text({0}) != "" and not math.isfinite(_read_number({0})))',
            "if": "({1} if {0} else {2})",
        }
        | {name: f"math.{name}({{0}})" for name in ("exp", "log", "cos", "sqrt")}
    )

    def format_text(self, text: str) -> str:
        return ascii(text)

    def format_input(self, name: str) -> str:
        return f"row.get({self.format_text(name)})"

    def format_level_index(self, reference: str, levels: Sequence[str]) -> str:
        return f"_find_level({reference}, [{self.format_list(levels)}])"

    def format_choice(self, index: str, constants: Sequence[Expression]) -> str:
        return f"[{self.format_list(constants)}][{index} - 1]"

    def render_file(self) -> bytes:
        program, format_expression = self.program, self.format_expression
        return PYTHON_MODULE.format(
            steps="\n".join(
                f"    {name} = {format_expression(step)}" for name, step in program.steps.items()
            ),
            outputs=", ".join(
                f"{self.format_text(name)}: {format_expression(output)}"
                for name, output in program.outputs.items()
            ),
            refusal_count=format_expression(program.refusal_count),
            flag=format_expression(program.flag),
        ).encode()


class RSyntax(Syntax):
    symbols = SYMBOLS | {"equal": "==", "or": "||"}
    patterns = frozendict(
        {
            "input": "read_number({0})",
            "is_missing": '(read_text({0}) == "")',
            "is_not_number": '(read_text({0}) != "" && !is.finite(read_number({0})))',
            "if": "(if ({0}) {1} else {2})",
            "concatenate": "paste0({all})",
        }
        | {name: f"{name}({{0}})" for name in ("exp", "log", "cos", "sqrt")}
    )

    def format_text(self, text: str) -> str:
        characters = (c if " " <= c <= "~" and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
        return f'"{"".join(characters)}"'

    def format_input(self, name: str) -> str:
        return f"row[[{self.format_text(name)}]]"

    def format_level_index(self, reference: str, levels: Sequence[str]) -> str:
        return f"match(read_text({reference}), c({self.format_list(levels)}), 0)"

    def format_choice(self, index: str, constants: Sequence[Expression]) -> str:
        return f"c({self.format_list(constants)})[{index}]"

    def render_file(self) -> bytes:
        program, format_expression = self.program, self.format_expression
        return R_SCRIPT.format(
            names=self.format_list(list(program.inputs)),
            steps="\n".join(
                f"    {name} <- {format_expression(step)}" for name, step in program.steps.items()
            ),
            outputs=self.format_list(list(program.outputs.values())),
            output_names=self.format_list([*program.outputs, "flag"]),
            refusal_count=format_expression(program.refusal_count),
            flag=format_expression(program.flag),
        ).encode()
