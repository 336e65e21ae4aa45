"""Reconstructors, the model file and the streaming predictor."""
