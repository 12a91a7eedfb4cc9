"""A loaded model: batching, calibration and the choice of precision."""
