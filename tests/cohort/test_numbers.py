"""A cohort's numbers for a paper, and its page. The images are simulated."""

import csv

import numpy as np
import pytest
from scipy import stats

import sonofuse as sf
from sonofuse.evaluation.protocol import summarise
from sonofuse.io.points import write_point_pairs
from sonofuse.io.tables import write_table

STEPS = """
const names = () => [...document.querySelectorAll("tbody tr:not([hidden])")].map((row) => row.cells[1].textContent);
const headings = [...document.querySelectorAll("th button")];
const sortBy = (title) => (headings.find((one) => one.textContent === title).click(), names());
const seen = { byError: sortBy("point error, mm"), up: sortBy("case"), down: sortBy("case") };
await set("words", "control");
const link = find("a:has(img)");
Object.assign(seen, { link: link.getAttribute("href"), width: link.firstChild.naturalWidth });
return { ...seen, found: names(), faint: faintest() };
"""


def test_the_summary_has_errors_volumes_and_only_the_columns_asked_for(study, heartbeat, tmp_path, chromium):
    pair = heartbeat.at(0).pair
    write_point_pairs(pair.echo_points, pair.scan_points, tmp_path / "known.csv")
    rows = [
        {
            "case": "P10",
            "echo": study / "echo.nii",
            "scan": study / "ct.nii",
            "points": "known.csv",
            "Group": "=dilated",
        },
        {"case": "P9", "echo": study / "echo.nii", "Group": "control", "born": "1950-Zyxwv"},
    ]
    write_table(manifest := tmp_path / "cases.csv", rows)
    cohort = sf.batch(manifest, out := tmp_path / "out", workers=1)
    assert "group" not in cohort.summary[0] and "group, born" in cohort.notes[0]
    with pytest.raises(sf.InputError, match="no column site"):
        sf.batch(manifest, out, keep="group,site")
    assert all(case.reused for case in sf.batch(manifest, out, workers=1, keep="GROUP").cases)

    fused, alone = csv.DictReader((out / "summary.csv").read_text().splitlines())
    fusion = sf.Fusion.load(out / "P10/fusion")
    assert (fused["group"], alone["group"]) == ("'=dilated", "control") and "born" not in fused
    assert float(fused["point_error"]) == pytest.approx(pair.error(fusion.echo_to_scan), abs=0.01)
    assert float(fused["error_bound"]) == pytest.approx(fusion.error_bound, abs=0.01)
    true_lv = (heartbeat.scan.labels.volume == 3).sum() * pair.scan.grid.step.prod() / 1000
    assert float(fused["scan_lv_ml"]) == pytest.approx(true_lv, rel=0.15)
    assert fused["echo_lv_ml"] == alone["echo_lv_ml"] != ""

    (tmp_path / "known.csv").unlink()
    evaluation = sf.evaluate(out)
    assert evaluation.summary[-1]["point_mean"] == pytest.approx(float(fused["point_error"]), abs=0.01)
    assert "dilated" in evaluation.summary[-1]["group"] and evaluation.notes[0].startswith("1 of 2 cases")

    *_, seen = chromium(out / "index.html", STEPS)
    assert (
        seen["byError"] == seen["down"] == ["P10", "P9"]
        and seen["up"] == ["P9", "P10"]
        and seen["found"] == ["P9"]
    )
    assert seen["width"] > 100 and seen["faint"] > 4.5
    assert '<a href="../../index.html">' in (out / seen["link"]).read_text()


@pytest.mark.parametrize("count", [5, 6, 11, 40])
def test_intervals_are_scipys_and_count_each_case_once(count, rng):
    errors = rng.gamma(4, 1, count)
    runs = [
        {"case": case, "method": "auto", "stage": "rigid", "point_mean": error}
        for case, error in enumerate(errors)
        for _ in range(3)
    ]
    (row,) = summarise(runs)
    assert (row["runs"], row["cases"]) == (3 * count, count)
    assert (row["point_mean_q1"], row["point_mean_q3"]) == pytest.approx(np.quantile(errors, (0.25, 0.75)))
    ours = [row.get(f"point_mean_ci_{end}", np.nan) for end in ("low", "high")]
    assert ours == pytest.approx(stats.quantile_test(errors).confidence_interval(0.95), nan_ok=True)
    wilson = stats.binomtest(int((errors < 5).sum()), count).proportion_ci(method="wilson")
    assert (row["success_ci_low"], row["success_ci_high"]) == pytest.approx(wilson, abs=1e-4)
