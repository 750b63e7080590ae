"""A subclass of `plotter.KindPlotter` for each kind of outcome, found by the kind's name."""
