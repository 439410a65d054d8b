"""Gradient boosting over XGBoost's collective, with a model that does not depend on the ranks."""
