"""Export as one SELECT that runs on SQLite, DuckDB and PostgreSQL."""

from collections import defaultdict
from collections.abc import Sequence

from fitbrief.analyses.prediction_tools.expression import Expression, iter_variables
from fitbrief.data.errors import InputError
from fitbrief.reports.exports.syntax import SYMBOLS, Syntax

MAX_STEPS = 1600  # PostgreSQL allows 1,664 columns in a SELECT
HEADER = """-- A model exported by fitbrief, for SQLite 3.35, DuckDB and PostgreSQL.
-- prediction_flag says why a prediction is NULL or doubtful.
"""


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class SqlSyntax(Syntax):
    symbols = SYMBOLS | {"equal": "=", "or": "OR", "concatenate": "||"}
    patterns = frozendict(
        {
            "input": "CAST({0} AS DOUBLE PRECISION)",
            "is_missing": "(COALESCE(TRIM(CAST({0} AS TEXT)), '') = '')",
            # SQLite casts text to 0 without an error. The other two order NaN above every number.
            "is_not_number": "(TRIM(CAST({0} AS TEXT)) <> '' AND ({0} <> CAST({0} AS DOUBLE PRECISION)"
            " OR ABS(CAST({0} AS DOUBLE PRECISION)) > 1e300))",
            "if": "CASE WHEN {0} THEN {1} ELSE {2} END",
            "exp": "EXP({0})",
            "log": "LN({0})",
            "cos": "COS({0})",
            "sqrt": "SQRT({0})",
        }
    )

    def format_number(self, value: float) -> str:
        # Without an exponent, DuckDB reads a DECIMAL, whose products overflow.
        return repr(value) if "e" in repr(value) else f"{repr(value).removesuffix('.0')}e0"

    def format_text(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def format_input(self, name: str) -> str:
        return f"subjects.{quote_identifier(name)}"

    def format_level_index(self, reference: str, levels: Sequence[str]) -> str:
        cases = " ".join(f"WHEN {self.format_text(level)} THEN {k}" for k, level in enumerate(levels, 1))
        return f"CASE TRIM(CAST({reference} AS TEXT)) {cases} ELSE 0 END"

    def format_choice(self, index: str, constants: Sequence[Expression]) -> str:
        cases = " ".join(
            f"WHEN {k} THEN {self.format_expression(value)}" for k, value in enumerate(constants, 1)
        )
        return f"CASE {index} {cases} END"

    def render_file(self) -> bytes:
        program = self.program
        if len(program.steps) > MAX_STEPS:
            raise InputError("This model has too many terms for one SQL query. Use --to python or --to r.")
        refused = self.format_expression(program.refusal_count)
        columns = [
            self._format_subquery(
                f"CASE WHEN {refused} = 0 THEN {self.format_expression(output)} END",
                [output, program.refusal_count],
                name,
            )
            for name, output in program.outputs.items()
        ]
        flag = f"TRIM({self.format_expression(program.flag)})"
        columns.append(self._format_subquery(flag, [program.flag], "prediction_flag"))
        return f"{HEADER}SELECT subjects.*,\n{',\n'.join(columns)}\nFROM subjects;\n".encode()

    def _format_subquery(self, selected: str, dependencies: Sequence[Expression], name: str) -> str:
        """Return a correlated subquery for the column `name`, with a common table expression for each depth.

        They are materialised, as inlining would copy each step into every use of it.
        """
        depths: dict[str, int] = {}
        stages: defaultdict[int, list[str]] = defaultdict(list)
        for variable, step in self.program.select_steps(dependencies).items():
            depths[variable] = 1 + max((depths[other] for other in iter_variables(step)), default=0)
            stages[depths[variable]].append(f"{self.format_expression(step)} AS {variable}")
        tables = [
            f"stage_{depth} AS MATERIALIZED (SELECT {'*, ' * (depth > 1)}\n    "
            + ",\n    ".join(stages[depth])
            + f"\n  FROM stage_{depth - 1}" * (depth > 1)
            + ")"
            for depth in sorted(stages)
        ]
        definitions = ",\n  ".join(tables)
        return (
            f"(WITH {definitions}\n  SELECT {selected} FROM stage_{len(stages)}) AS {quote_identifier(name)}"
        )
