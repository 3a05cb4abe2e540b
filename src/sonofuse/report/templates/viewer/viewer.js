// A viewer's state, and its panes. The panes are planes through one position, which links their crosshairs.
const MOST_PIXELS = 720;

class Pane {
  constructor(viewer, figure, index) {
    Object.assign(this, { viewer, figure, index, canvas: figure.querySelector("canvas") });
    this.pixels = document.createElement("canvas");
  }
  get plane() { return this.viewer.framing.planes[this.index]; }
  get normal() { return cross(this.plane.right, this.plane.down); }
  get width() { return this.viewer.framing.extent[0] / this.viewer.zoom; }
  get height() { return this.viewer.framing.extent[1] / this.viewer.zoom; }
  get depth() { return dot(add(this.viewer.position, this.viewer.framing.centre, -1), this.normal); }
  get middle() {
    const { centre, position } = this.viewer;
    return add(centre, this.normal, dot(add(position, centre, -1), this.normal));
  }

  // From shares of the picture's width and height to a point, and back.
  pointAt(x, y) {
    return add(add(this.middle, this.plane.right, (x - 0.5) * this.width), this.plane.down, (y - 0.5) * this.height);
  }
  placeOf(point) {
    const arm = add(point, this.middle, -1);
    return [dot(arm, this.plane.right) / this.width + 0.5, dot(arm, this.plane.down) / this.height + 0.5];
  }

  // The pixels are painted again only if they have changed.
  draw() {
    const { viewer, canvas, pixels } = this, width = canvas.clientWidth, height = (width * this.height) / this.width;
    if (!width) return;
    const key = JSON.stringify([viewer.look, this.plane, this.middle.map((at) => at.toFixed(4)), width]);
    if (key !== this.key) {
      pixels.width = Math.min(width, MOST_PIXELS);
      pixels.height = Math.ceil((pixels.width * height) / width);
      pixels.getContext("2d").putImageData(paint(viewer, this, pixels.width, pixels.height), 0, 0);
      this.key = key;
    }
    [canvas.width, canvas.height] = [width, height].map((side) => Math.round(side * devicePixelRatio));
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.drawImage(pixels, 0, 0, width, height);
    annotate(viewer, this, context, width, height, { size: width < 300 ? 10 : 12 });
  }
}

class Viewer {
  constructor(root) {
    const setup = scene.viewers[root.dataset.viewer];
    Object.assign(this, { root, setup, state: scene.states[0], view: setup.views[0], groups: { ...setup.groups } });
    Object.assign(this, { blend: 0.5, marks: [], onDrawn: () => {} });
    this.panes = [...root.querySelectorAll("figure")].map((figure, index) => new Pane(this, figure, index));
    this.reset(setup.framings[0]);
  }

  reset(framing = this.framing) {
    Object.assign(this, { framing, position: framing.position, centre: framing.centre, zoom: 1, ruler: [] });
    this.windows = Object.fromEntries(Object.entries(scene.layers).map(([key, layer]) => [key, layer.window]));
  }

  get step() { return Math.min(Math.max(...this.framing.extent) / 200, scene.unit === "mm" ? 1 : Infinity); }
  get lines() { return Object.entries(scene.layers).filter(([, layer]) => this.groups[layer.group]); }
  get look() { return [this.state.name, this.view, this.groups, this.windows, this.blend, this.zoom]; }
  get measured() { return `${Math.hypot(...add(this.ruler[0], this.ruler[1], -1)).toFixed(1)} ${scene.unit}`; }

  isDashed(layer) { return layer.group !== Object.keys(this.groups)[0]; }

  zoomTo(zoom, about = this.position) {
    zoom = clamp(zoom, 1, 16);
    this.centre = zoom > 1 ? add(about, add(this.centre, about, -1), this.zoom / zoom) : this.framing.centre;
    this.zoom = zoom;
  }

  measure(point) { this.ruler = [...(this.ruler.length === 1 ? this.ruler : []), point]; }

  // The coordinates of a point, and each layer's value there.
  describe(point) {
    const list = (at) => `(${[...at].map((value) => value.toFixed(1)).join(", ")}) ${scene.unit}`;
    const read = layersAt(this, point), isFused = this.state.matrix && this.setup.views.length > 1;
    const parts = !scene.is_located ? [] : isFused
      ? [`Echo ${list(point)}`, `scan ${list(toScan(this.state, point))}`] : [list(point)];
    const isSeen = !scene.layers.cone || read("cone")[0] > 0.5;
    for (const key of new Set(this.setup.views.flatMap(({ under, over }) => (over ? [under, over] : [under])))) {
      const layer = scene.layers[key], [value] = read(key);
      if (Number.isNaN(value) || !(isSeen || layer.in_scan)) continue;
      const digits = layer.window && clamp(2 - Math.round(Math.log10(layer.window[1] - layer.window[0] || 1)), 0, 9);
      parts.push(`${layer.name}: ${layer.names ? layer.names[Math.round(value) - 1] ?? "unknown" : value.toFixed(digits)}`);
    }
    const within = this.lines.filter(([key, layer]) => layer.kind === "contour" && read(key)[0] > 0);
    if (within.length) parts.push(`in ${[...new Set(within.map(([, layer]) => layer.name))].join(" or ")}`);
    if (!isSeen && !this.setup.in_scan) parts.push("outside the field of view");
    return parts.join(" · ");
  }

  // Any number of changes in a row lead to one drawing.
  draw() {
    this.root.ariaBusy = "true";
    this.drawing ??= new Promise((resolve) => setTimeout(resolve)).then(async () => {
      for (let loaded; loaded !== this.state; ) await load((loaded = this.state));
      this.drawing = null;
      this.panes.forEach((pane) => pane.draw());
      this.onDrawn();
      this.root.ariaBusy = "false";
    });
  }
}
