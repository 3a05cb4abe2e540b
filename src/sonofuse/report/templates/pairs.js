// Picking the same points in the echo and in the scan, and the command that registers again with them.
const picking = document.getElementById("picking"), rerun = document.getElementById("rerun");
const pairs = JSON.parse(picking.dataset.pairs);

function showPairs() {
  const cell = (text) => Object.assign(document.createElement("td"), { textContent: text });
  const button = (textContent, ariaLabel, onclick) =>
    Object.assign(document.createElement("button"), { type: "button", textContent, ariaLabel, onclick });
  picking.querySelector("tbody").replaceChildren(...pairs.map((pair, index) => {
    const row = document.createElement("tr"), actions = cell("");
    actions.append(
      button("Show", `Show pair ${pair.name}`, () => {
        for (const side of ["echo", "scan"]) Object.assign(viewers[side], { position: pair[side] }).draw();
      }),
      button("Remove", `Remove pair ${pair.name}`, () => { pairs.splice(index, 1); showPairs(); rerun.add.focus(); }),
    );
    row.append(cell(pair.name), ...[pair.echo, pair.scan].map((at) => cell(at.map((x) => x.toFixed(1)).join(", "))), actions);
    return row;
  }));
  for (const side of ["echo", "scan"])
    Object.assign(viewers[side], { marks: pairs.map((pair) => ({ name: pair.name, point: pair[side] })) }).draw();
  rerun.save.disabled = pairs.length < 3;
  rerun.count.value = `${pairs.length} of the 4 or more that you need`.replace(/^([4-9]|\d\d+) .*/, "$1 pairs");
}

function addPair() {
  if (["echo", "scan"].some((side) => pairs.some((pair) => pair[side] === viewers[side].position))) {
    rerun.count.value = "First move both crosshairs to a new point";
    return;
  }
  const name = String(1 + Math.max(pairs.length, ...pairs.map((pair) => Number(pair.name) || 0)));
  pairs.push({ name, echo: viewers.echo.position, scan: viewers.scan.position });
  showPairs();
}

function savePairs() {
  // A name that starts like a formula would run in a spreadsheet.
  const label = (name) => `"${name.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const rows = pairs.map(({ name, echo, scan }) => [label(name), ...[...echo, ...scan].map((x) => x.toFixed(2))]);
  const lines = ["label,echo_x,echo_y,echo_z,scan_x,scan_y,scan_z", ...rows, ""];
  download(new Blob([lines.join("\n")], { type: "text/csv" }), "points.csv");
}

function showCommand() {
  const quoted = ({ value, placeholder }) =>
    !value ? placeholder : /^[\w./~:\\-]+$/.test(value) ? value : `"${value.replace(/["$`]/g, "\\$&")}"`;
  const words = [quoted(rerun.echo), quoted(rerun.scan), "--start points.csv", rerun.dataset.options, "--out corrected"];
  rerun.command.value = `sonofuse register ${words.filter(Boolean).join(" ")}`;
}

rerun.add.addEventListener("click", addPair);
rerun.save.addEventListener("click", savePairs);
rerun.copy.addEventListener("click", () => { rerun.command.select(); navigator.clipboard?.writeText(rerun.command.value); });
rerun.addEventListener("input", showCommand);
rerun.addEventListener("submit", (event) => event.preventDefault());
picking.addEventListener("keydown", ({ key, target }) => key === "Enter" && target.matches("canvas") && addPair());
showPairs();
showCommand();
