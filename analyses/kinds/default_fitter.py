"""The procedures that a kind of outcome uses unless its fitter overrides them."""

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.procedures.estimators import fit_estimator_model, make_booster
from fitbrief.analyses.procedures.full import fit_full_model, fit_null_model
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.registry import select_procedures
from fitbrief.analyses.procedures.selection import predict_path
from fitbrief.analyses.procedures.training import Fitter, Procedure, TrainingDataGetter, TrainingSet
from fitbrief.analyses.solvers.path import SelectionPath


class DefaultFitter(Fitter):
    def fit_null_model(self, training_set: TrainingSet) -> FormulaModel:
        return fit_null_model(training_set)

    def fit_full_model(self, training_set: TrainingSet) -> FormulaModel:
        return fit_full_model(training_set)

    def predict_by_size(
        self,
        path: SelectionPath,
        size_count: int,
        X: Floats,
        y: Floats,
        get_training_data: TrainingDataGetter,
    ) -> Floats:
        return predict_path(path, X, self.likelihood_class, size_count)

    def fit_benchmark_model(self, training_set: TrainingSet) -> Model:
        return fit_estimator_model(
            training_set, make_booster(len(training_set.y), self.prediction_type != "number")
        )

    def select_procedures(self, data: Dataset) -> tuple[dict[str, Procedure], dict[str, str]]:
        return select_procedures(data, self.settings, self.likelihood_class)
