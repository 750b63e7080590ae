"""Migration of a stored results.json to the current schema, so that no other code handles older schemas."""

from typing import Any

# Defaults, by finding code, for evidence keys that some schema 1 releases did not write.
EVIDENCE_DEFAULTS: dict[str, dict[str, Any]] = {
    "small_sample": {"effective": None},
    "skewed_outcome": {"zeros": 0, "median_error": None},
    "dominant": {"better": False},
    "separation": {"by_chance": False},
}


def migrate_results(document: Any) -> Any:
    """Upgrade a parsed results.json to the current schema in place, only by adding keys, and return it."""
    if document.get("schema_version", 1) == 1:
        _migrate_from_v1(document["findings"], document["sections"])
        document["schema_version"] = 2
    _add_linear_predictor_slope(document)
    return document


def _add_linear_predictor_slope(document: Any) -> None:
    """Add the shrinkage factor that 0.3.0 printed for a Cox model: 1 minus the optimism of the slope at the horizon."""
    optimism = document["sections"].get("prespecified", {}).get("optimism")
    if (
        optimism
        and document["data"]["target"]["time"]
        and "calibration_slope" in (metrics := optimism["metrics"])
    ):
        metrics.setdefault("linear_predictor_slope", metrics["calibration_slope"] | {"apparent": 1.0})


def _migrate_from_v1(findings: list[Any], sections: dict[str, Any]) -> None:
    """Upgrade the `findings` and `sections` of a version 1 results.json in place."""
    for finding in findings:
        code, evidence = finding["code"], finding.get("evidence", {})
        derived_evidence: dict[str, Any] = {}
        if code == "small_sample":
            sample_size = sections["diagnostics"]["sample_size"]
            binding_criterion = max(sample_size["needed"], key=sample_size["needed"].get)
            derived_evidence = {
                "aim": binding_criterion,
                "overfits": sample_size["subjects"]
                < 0.9 * max(sample_size["needed"]["shrinkage"], sample_size["needed"]["optimism"]),
                "parameters": sample_size["parameters"],
            }
        elif code == "rare_levels":
            derived_evidence = {"count": len(evidence.get("levels", ()))}
        finding["evidence"] = EVIDENCE_DEFAULTS.get(code, {}) | derived_evidence | evidence
    if performance := sections.get("performance"):
        performance["uneven"] = performance.get("uneven") or {}
