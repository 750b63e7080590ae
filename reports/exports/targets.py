"""`fitbrief export`: the targets, and the writing of their files."""

from pathlib import Path

from fitbrief.analyses.core.compatibility import check_compatibility
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.prediction_tools.formula_program import ProgramBuilder
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.reports.exports.redcap import RedcapSyntax
from fitbrief.reports.exports.scripts import PythonSyntax, RSyntax
from fitbrief.reports.exports.sql import SqlSyntax
from fitbrief.reports.exports.syntax import Syntax
from fitbrief.reports.exports.workbook import WorkbookSyntax
from fitbrief.reports.predict import select_model
from fitbrief.reports.render.calculator_context import format_reason
from fitbrief.templates.prediction_messages import NO_SIGNAL_MESSAGE
from fitbrief.templates.results import Results
from fitbrief.templates.view import View

# Each target's syntax and default file name.
TARGETS: frozendict[str, tuple[type[Syntax], str]] = frozendict(
    xlsx=(WorkbookSyntax, "model.xlsx"),
    sql=(SqlSyntax, "model.sql"),
    r=(RSyntax, "model.R"),
    python=(PythonSyntax, "model.py"),
    redcap=(RedcapSyntax, "model-redcap.txt"),
)


def make_syntax(results: Results, target: str, model_name: str | None = None) -> Syntax:
    """Return the printer for `target` of the model `model_name`, by default the recommended one."""
    if target not in TARGETS:
        raise make_unknown_name_error("target", target, TARGETS)
    check_compatibility(results.presentation.study, results.kind, "export")
    formula, _, relinked_input = select_model(results, model_name or results.recommended)
    if relinked_input:
        raise InputError(
            "This formula corrects another model's predictions, so it cannot be exported. Use fitbrief predict."
        )
    view, outcome = View.from_results(results), results.data.target

    def format_problem(code: str, spec: ColumnSpec | None) -> str:
        return f"[{format_reason(code, view.label(spec.name) if spec else '', spec)}]"

    builder = ProgramBuilder(view.format_axis_label, format_problem)
    if not view.has_signal:
        builder.add_caution(f"[{NO_SIGNAL_MESSAGE}]")
    program = builder.build(formula, outcome.levels, outcome.other_horizons)
    quantity, unit = view.wording.predicted
    # a risk is exported as a fraction
    program.heading = quantity + f" ({unit.strip()})" * (unit not in ("", "%"))
    return TARGETS[target][0](program)


def write_export(syntax: Syntax, path: Path) -> None:
    """Write the export to `path`, which must not exist."""
    content = syntax.render_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise InputError(
            f'"{path}" exists, and may have been edited. Delete it, or give -o another name.'
        ) from None
