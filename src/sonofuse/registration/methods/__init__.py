"""The ways to register. Each is an object that follows `method.Method`, listed in `table.py`."""
