"""DataFrames to arrays. Nothing in this package imports TensorFlow."""
