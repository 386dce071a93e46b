"""Adapters for scikit-learn, XGBoost, LightGBM and CatBoost."""
