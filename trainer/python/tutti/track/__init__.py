"""Sends a run's settings and curves to MLflow or Weights & Biases. See docs/tracking.md."""
