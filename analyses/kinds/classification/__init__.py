"""Binary outcomes, fitted by logistic regression."""
