"""The parts of scripts/answers.py. They use only the documented API, so they run on any release."""
