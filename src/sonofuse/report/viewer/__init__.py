"""The viewer that pages share: a scene as plain data, which the scripts and `drawing.py` both draw."""
