"""Run by MkDocs before it builds the site."""

import os

# The API reference imports penreg.keras, and Keras would otherwise look for TensorFlow.
os.environ.setdefault("KERAS_BACKEND", "jax")
