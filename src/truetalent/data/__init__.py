"""Real data to try things on. README.md, beside this file, has the credit, the licence and the columns."""

from pathlib import Path

BATTING = Path(__file__).with_name("batting.csv")
CREDIT = "Lahman Baseball Database (Sean Lahman, SABR), CC BY-SA 3.0"
