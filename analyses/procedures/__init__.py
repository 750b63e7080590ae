"""Model-building procedures: each maps a `TrainingSet` to a model, and contains all of its selection and tuning."""
