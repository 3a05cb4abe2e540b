"""`regions`, the default for hearts: it lays the walls of two models' chambers on each other."""
