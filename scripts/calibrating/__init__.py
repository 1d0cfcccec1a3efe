"""The parts of scripts/calibration.py: designs, their leagues, the verbs' answers, and the scores."""
