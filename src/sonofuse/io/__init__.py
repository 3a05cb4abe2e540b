"""Files in and out. RAS, centimetres and vendor quirks end here."""
