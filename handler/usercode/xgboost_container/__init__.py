"""Stands in for `sagemaker_xgboost_container`, which AWS ships only inside its images."""
