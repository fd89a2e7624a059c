"""Lightning glue: callbacks, checkpoint writing and the MLflow logger."""
