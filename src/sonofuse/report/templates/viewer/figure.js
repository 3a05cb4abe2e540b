// The present view as a labelled figure: 1,000 pixels a pane, which is 300 dpi in a journal's column.
const PANE = 1000, GAP = 20, LETTERS = 30;

function download(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Each entry has colours, which make a ramp if they are several, and a name.
function legendOf(viewer) {
  const { under, over } = viewer.view, number = (value) => Number(value.toPrecision(3));
  const drawn = viewer.lines.filter(([key]) => volumesOf(viewer.state, key).length);
  return [
    ...[under, over].filter(Boolean).flatMap((key) => {
      const { name, names, colours } = scene.layers[key];
      return names?.map((one, index) => [[colours[index]], one]) ??
        [[colours, `${name}, ${viewer.windows[key].map(number).join(" to ")}`]];
    }),
    ...drawn.map(([, layer]) => [layer.colours, layer.name + (viewer.isDashed(layer) ? " (dashed)" : "")]),
  ];
}

function saveFigure(viewer) {
  const { panes, state } = viewer, height = Math.round((PANE * panes[0].height) / panes[0].width), line = 1.5 * LETTERS;
  const groups = Object.keys(viewer.groups).filter((group) => viewer.groups[group]);
  const caption = [
    [viewer.view.name, scene.states.length > 1 && state.name, ...groups].filter(Boolean).join(". "),
    state.note ?? "",
  ];
  const legend = legendOf(viewer), columns = Math.max(2, 2 * panes.length), top = line + height + GAP;
  const canvas = document.createElement("canvas"), context = canvas.getContext("2d");
  canvas.width = panes.length * (PANE + GAP) + GAP;
  canvas.height = top + line * (Math.ceil(legend.length / columns) + caption.length) + GAP;
  Object.assign(context, { fillStyle: "#fff" }).fillRect(0, 0, canvas.width, canvas.height);
  const text = (words, x, y, most = canvas.width - 2 * GAP) =>
    Object.assign(context, { fillStyle: "#000", font: `${LETTERS}px system-ui`, textBaseline: "middle" })
      .fillText(words, x, y + line / 2, most);

  panes.forEach((pane, index) => {
    const left = GAP + index * (PANE + GAP);
    text(`(${"abc"[index]}) ${pane.plane.name}`, left, 0);
    context.putImageData(paint(viewer, pane, PANE, height), left, line);
    context.save();
    context.translate(left, line);
    context.beginPath();
    context.rect(0, 0, PANE, height);
    context.clip();
    annotate(viewer, pane, context, PANE, height, { crosshair: false, size: LETTERS });
    context.restore();
  });
  legend.forEach(([colours, name], index) => {
    const width = canvas.width / columns, x = GAP + (index % columns) * width, y = top + line * Math.floor(index / columns);
    const ramp = context.createLinearGradient(x, 0, x + 2 * LETTERS, 0);
    colours.forEach((colour, stop) => ramp.addColorStop(stop / (colours.length - 1 || 1), colour));
    Object.assign(context, { fillStyle: ramp }).fillRect(x, y + line / 4, 2 * LETTERS, line / 2);
    text(name, x + 2.4 * LETTERS, y, width - 3 * LETTERS);
  });
  caption.forEach((words, index) => text(words, GAP, top + line * (Math.ceil(legend.length / columns) + index)));
  canvas.toBlob((blob) => download(blob, "figure.png"));
}
