import re
import subprocess
import sys
from pathlib import Path


def test_the_demo_shows_all_three_zones_on_one_screen():
    demo = Path(__file__).parent.parent / "examples" / "demo.py"
    shown = subprocess.run([sys.executable, demo], capture_output=True, text=True, check=True).stdout
    assert len(shown.splitlines()) <= 30
    assert int(re.search(r"(\d+) compactions", shown)[1]) >= 3
    assert int(re.search(r"largest context had ([\d,]+)", shown)[1].replace(",", "")) <= 8000
    assert "system text from turn 33" in shown
    assert re.findall(r"Rule (held|not held)", shown) == ["not held", "held"]
    assert "replay byte for byte: True. The hash chains verify: True" in shown
