"""Every benchmark, or those named: `python -m benchmarks speed fusion`. Each also runs alone, with options."""

import subprocess
import sys

BENCHMARKS = (
    "speed",
    "kernels",
    "tissue",
    "fusion",
    "estimates",
    "corrections",
    "mosaics",
    "models",
    "segmentation",
    "realism",
    "ablation",
    "tracking",
    "cohort",
    "boundaries",
    "comparison",
)

for name in sys.argv[1:] or BENCHMARKS:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
