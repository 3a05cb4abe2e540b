"""The small networks that find an organ in any pose."""
