"""The statistics of Curved Inference II on A′, each with the same statistic on length as a baseline."""
