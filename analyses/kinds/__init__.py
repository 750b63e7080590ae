"""The kinds of outcome. Each package here has an encoder, a fitter and an evaluator in its kind.py."""
