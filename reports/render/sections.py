"""The sections of a report, in the order of their results and findings. A new one is added here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

lazy from matplotlib.figure import Figure

from fitbrief.analyses.core.records import Result
from fitbrief.analyses.kinds.classification import libraries
from fitbrief.analyses.kinds.count import section as count
from fitbrief.analyses.kinds.dose import dosing
from fitbrief.analyses.kinds.multiclass import section as multiclass
from fitbrief.analyses.kinds.ordinal import section as ordinal
from fitbrief.analyses.kinds.survival import section as survival
from fitbrief.analyses.sections import (
    added,
    batch,
    centres,
    comparison,
    cutoffs,
    description,
    diagnostics,
    final,
    full,
    given,
    missing,
    mixed,
    penalties,
    performance,
    points,
    prespecified,
    scalings,
    selection,
    shapes,
    stability,
    transfer,
)
from fitbrief.analyses.validation.evaluation import Assessment
from fitbrief.analyses.validation.evidence import Evidence
lazy from fitbrief.templates.view import View

PlotFunction = Callable[["Figure", Any, "View"], None]
# The file types of a figure. "svg" has glyph outlines, so it needs no fonts. "print" is an SVG with searchable
# text. "phone" is an SVG laid out at a phone's width. Two are never written: "sketch" is a pickled DisplayList,
# from which other types are exported without drawing again, and "frame" is only the figure's size, which is
# available sooner.
FigureFileType = Literal["svg", "png", "print", "sketch", "frame", "phone"]


@dataclass(frozen=True)
class Section:
    """An analysis with its result type, template, figures and findings.

    A built-in section omits the last three attributes, and has them in templates/sections/NAME.html.j2,
    reports/figures/NAME.py and templates/findings.html.j2.

    Attributes
    ----------
    name : str
        The section's key in results.json.
    result : type of Result
        The record that `analyse` returns.
    analyse : callable
        Computes the result from the `Evidence`, or returns None if the section does not apply.
    template : str, optional
        Jinja source, which receives the result as `s`.
    figures : mapping of str to callable
        Functions of (figure, result, view) that draw on an empty matplotlib figure, by name.
    findings : mapping of str to str
        For each finding code, the Jinja source of its sentence, which receives the finding's evidence as `e`.
    """

    name: str
    result: type[Result]
    analyse: Callable[[Evidence], Result | None]
    template: str | None = None
    figures: Mapping[str, PlotFunction] = field(default_factory=dict)
    findings: Mapping[str, str] = field(default_factory=dict)


BUILT_IN_SECTIONS = (
    Section("comparison", comparison.Comparison, comparison.analyse_comparison),
    Section("description", description.Description, description.analyse_description),
    Section("batch", batch.Batch, batch.analyse_batch_effects),
    Section("dosing", dosing.Dosing, dosing.analyse_dosing),
    Section("selection", selection.Selection, selection.analyse_selection),
    Section("full", full.Full, full.analyse_full_model),
    Section("penalties", penalties.Penalties, penalties.analyse_penalties),
    Section("scalings", scalings.Scalings, scalings.analyse_scalings),
    Section("libraries", libraries.Libraries, libraries.analyse_libraries),
    Section("performance", Assessment, performance.analyse_performance),
    Section("added", added.Added, added.analyse_added_value),
    Section("prespecified", prespecified.Prespecified, prespecified.analyse_prespecified),
    Section("centres", centres.Centres, centres.analyse_centres),
    Section("transfer", transfer.Transfer, transfer.analyse_test_sets),
    Section("given", given.Validation, lambda evidence: None),  # reports/builds/validation.py makes it
    Section("cutoffs", cutoffs.Cutoffs, cutoffs.analyse_cutoffs),
    Section("final", final.Final, final.analyse_final_model),
    Section("points", points.PointsScore, points.analyse_points_score),
    Section("mixed", mixed.Mixed, mixed.analyse_mixed_model),
    Section("missing", missing.Missing, missing.analyse_missingness),
    Section("shapes", shapes.Shapes, shapes.analyse_shapes),
    Section("stability", stability.Stability, stability.analyse_stability),
    Section("diagnostics", diagnostics.Diagnostics, diagnostics.analyse_diagnostics),
    Section("follow_up", survival.FollowUp, survival.analyse_follow_up),
    Section("frequencies", count.Frequencies, count.analyse_frequencies),
    Section("grades", ordinal.OrdinalResult, ordinal.analyse_grades),
    Section("classes", multiclass.MulticlassResult, multiclass.analyse_classes),
)
