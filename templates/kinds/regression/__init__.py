"""The wording of a continuous outcome."""

from fitbrief.templates.kinds.quantity import ContinuousWording


class Wording(ContinuousWording):
    loss = "squared error"
    loss_metric = "rmse"
    reported_metrics = ("mae", "rmse", "r2")
    higher_is_better = False

    @property
    def example_predictions(self) -> tuple[float, float]:
        """A low and a high prediction, which illustrate how the width of the prediction interval changes."""
        assert self.view.performance and self.view.model.interval
        *lower_predictions, high = (band.middle for band in self.view.performance.by_range)
        feasible_predictions = [
            x for x in lower_predictions if x > 0 or not self.view.model.interval.not_negative
        ]
        return (*feasible_predictions, *lower_predictions, high)[0], high
