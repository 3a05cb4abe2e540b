// What is drawn over a plane's pixels: directions, the scale bar, the crosshair, the ruler and picked points.
const NEAR = 3;  // steps of the crosshair within which a point counts as on a plane

function annotate(viewer, pane, context, width, height, { crosshair = true, size = 12 } = {}) {
  const text = (words, x, y, align = "center", colour = "#fff") => {
    Object.assign(context, { font: `${size}px system-ui`, textAlign: align, textBaseline: "middle" });
    Object.assign(context, { strokeStyle: "#000", lineWidth: size / 4, lineJoin: "round", fillStyle: colour });
    context.strokeText(words, x, y);
    context.fillText(words, x, y);
  };
  const line = (colour, ...ends) => {
    for (const [strokeStyle, lineWidth] of [["#000", size / 4], [colour, size / 9]]) {
      Object.assign(context, { strokeStyle, lineWidth }).beginPath();
      ends.forEach((end, index) => context[index % 2 ? "lineTo" : "moveTo"](...end));
      context.stroke();
    }
  };
  const pixel = (point) => pane.placeOf(point).map((share, axis) => share * [width, height][axis]);
  const mark = (point, colour, from, to) => {
    const arms = [[1, 0], [-1, 0], [0, 1], [0, -1]];
    line(colour, ...arms.flatMap((arm) => [add(pixel(point), arm, from * size), add(pixel(point), arm, to * size)]));
  };
  const isOn = (point) => Math.abs(dot(add(point, viewer.position, -1), pane.normal)) < NEAR * viewer.step;

  const [left, right, up, down] = pane.plane.sides;
  text(left, size / 2, height / 2, "left");
  text(right, width - size / 2, height / 2, "right");
  text(up, width / 2, size);
  text(down, width / 2, height - size);

  const power = 10 ** Math.floor(Math.log10(pane.width / 4));
  const length = [5, 2, 1].map((digit) => digit * power).find((round) => round <= pane.width / 4);
  line("#fff", [size, height - size], [size + (length / pane.width) * width, height - size]);
  text(`${Number(length.toPrecision(1))} ${scene.unit}`, size, height - 2 * size, "left");

  if (crosshair) mark(viewer.position, "#fff", 0.5, 1.5);
  for (const { name, point } of viewer.marks.filter((one) => isOn(one.point))) {
    mark(point, "#7dff7d", 0, 0.5);
    text(name, ...add(pixel(point), [0.7 * size, -0.7 * size]), "left", "#7dff7d");
  }
  if (!viewer.ruler.every(isOn)) return;
  viewer.ruler.forEach((point) => mark(point, "#ff0", 0, 0.3));
  if (viewer.ruler.length < 2) return;
  line("#ff0", ...viewer.ruler.map(pixel));
  text(viewer.measured, ...add(pixel(viewer.ruler[1]), [size, size]), "left", "#ff0");
}
