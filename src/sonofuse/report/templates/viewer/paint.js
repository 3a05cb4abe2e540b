// The pixels of one plane: a view's layers, and the lines over them.
const rgb = (colour) => colour.match(/\w\w/g).map((pair) => parseInt(pair, 16));

function colourTable(colours) {
  const stops = colours.map(rgb);
  return Array.from({ length: 256 }, (_, level) => {
    const place = (level / 255) * (stops.length - 1), low = Math.min(Math.floor(place), stops.length - 2);
    return add(stops[low], add(stops[low + 1], stops[low], -1), place - low);
  });
}

function mixIn(data, at, colour, opacity) {
  for (let c = 0; c < 3; c++) data[4 * at + c] += opacity * (colour[c] - data[4 * at + c]);
}

function paint(viewer, pane, width, height) {
  const points = new Float64Array(3 * width * height), corner = pane.pointAt(0.5 / width, 0.5 / height);
  const step = pane.width / width, { right, down } = pane.plane;
  for (let y = 0, at = 0; y < height; y++)
    for (let x = 0; x < width; x++)
      for (let axis = 0; axis < 3; axis++) points[at++] = corner[axis] + step * (x * right[axis] + y * down[axis]);
  const read = layersAt(viewer, points), picture = new ImageData(width, height);
  paintView(viewer, read, picture);
  for (const [key, layer] of viewer.lines)
    (layer.kind === "ridge" ? paintRidge : paintContour)(picture, read(key), layer, viewer.isDashed(layer), step);
  return picture;
}

function paintView(viewer, read, { data, width }) {
  const { under, over, mix } = viewer.view, other = scene.layers[over];
  const levelsOf = (key) => {
    const [low, high] = viewer.windows[key];
    return read(key).map((value) => Math.round(255 * clamp((value - low) / (high - low || 1) || 0, 0, 1)));
  };
  const levels = levelsOf(under), table = colourTable(scene.layers[under].colours);
  const hasCone = scene.layers.cone && (mix === "beyond" || !scene.layers[under].in_scan);
  const cone = hasCone ? read("cone") : null, above = over && (other.kind === "classes" ? read(over) : levelsOf(over));
  const tints = over && other.colours.map(rgb), square = Math.ceil(width / 8);
  for (let at = 0; at < levels.length; at++) {
    const inside = !cone || cone[at] > 0.5;
    data[4 * at + 3] = 255;
    if (inside) mixIn(data, at, table[levels[at]], 1);
    if (!over) continue;
    if (other.kind === "classes") inside && above[at] >= 0.5 && mixIn(data, at, tints[Math.round(above[at]) - 1], 0.5);
    else if (mix === "tint") inside && mixIn(data, at, tints.at(-1), above[at] / 510);
    else {
      const odd = (Math.floor((at % width) / square) + Math.floor(at / width / square)) % 2;
      const share = mix === "beyond" ? 0.6 * !inside : !inside ? 1 : mix === "squares" ? odd : viewer.blend;
      mixIn(data, at, table[above[at]], share);
    }
  }
}

// A contour lies where its volume is 0. Its value over its slope is the distance from there, in pixels.
function paintContour({ data, width }, values, layer, dashed) {
  const colour = rgb(layer.colours[0]), thickness = Math.max(1.5, width / 330);
  for (let at = width; at < values.length - width; at++) {
    if (!(Math.abs(values[at]) < 0.8)) continue;
    const slope = Math.hypot(values[at + 1] - values[at - 1], values[at + width] - values[at - width]) / 2;
    const opacity = clamp(thickness - Math.abs(values[at]) / slope, 0, 1);
    const isGap = dashed && (((at % width) >> 2) + (Math.floor(at / width) >> 2)) % 2;
    if (opacity > 0 && !isGap) mixIn(data, at, colour, opacity);
  }
}

// Edges are a few millimetres wide. Only their crests are drawn, so that the wall shows beside them.
function paintRidge({ data, width }, values, layer, _, step) {
  const colour = rgb(layer.colours[0]), reach = Math.max(2, Math.round(1.5 / step));
  const strides = [reach, reach * width, (reach - 1) * (width + 1), (reach - 1) * (width - 1)];
  for (let at = 0; at < values.length; at++) {
    if (!(values[at] > 0.25)) continue;
    let bend = 0.035, offset = Infinity;
    for (const stride of strides) {
      const before = values[at - stride], after = values[at + stride], own = 2 * values[at] - before - after;
      if (own > bend) [bend, offset] = [own, (reach * Math.abs(after - before)) / (2 * own)];
    }
    mixIn(data, at, colour, clamp(1.7 - offset, 0, 1) * clamp(4 * values[at] - 1, 0, 1));
  }
}
