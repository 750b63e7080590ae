"""Cross-validation of model-fitting procedures, and evaluation of their predictions."""
