// The form, the pointer and the keys of each viewer.
const frames = scene.states.filter((state) => "frame" in state).sort((one, other) => one.frame - other.frame);

function connectForm(viewer) {
  const form = viewer.root.querySelector("form"), field = form.elements, { views, framings } = viewer.setup;
  // The sliders give the window as shares of the layer's first one.
  const span = () => scene.layers[viewer.view.under].window;
  const setWindow = () => {
    const [low, high] = span(), middle = low + field.level.value * (high - low);
    const half = (2 ** field.window.value * (high - low)) / 2;
    viewer.windows = { ...viewer.windows, [viewer.view.under]: [middle - half, middle + half] };
  };
  const changes = {
    view: ({ value }) => (viewer.view = views[value]),
    state: ({ value }) => (viewer.state = scene.states[value] ?? frames[field.frame.value]),
    frame: ({ value }) => (viewer.state = frames[value]),
    framing: ({ value }) => viewer.reset(framings[value]),
    group: ({ value, checked }) => (viewer.groups = { ...viewer.groups, [value]: checked }),
    blend: ({ value }) => (viewer.blend = Number(value)),
    zoom: ({ value }) => viewer.zoomTo(2 ** value),
    ruler: () => (viewer.ruler = []),
    window: setWindow,
    level: setWindow,
  };
  form.addEventListener("input", ({ target }) => { changes[target.name](target); viewer.draw(); });
  form.addEventListener("submit", (event) => event.preventDefault());
  field.restore.addEventListener("click", () => { viewer.reset(); viewer.draw(); });
  field.figure?.addEventListener("click", () => saveFigure(viewer));

  viewer.onDrawn = () => {
    const [low, high] = viewer.windows[viewer.view.under], [first, last] = span(), { state } = viewer;
    const values = {
      view: views.indexOf(viewer.view), zoom: Math.log2(viewer.zoom), level: ((low + high) / 2 - first) / (last - first),
      window: Math.log2((high - low) / (last - first)), state: "frame" in state ? "frames" : scene.states.indexOf(state),
      frame: "frame" in state ? frames.indexOf(state) : field.frame?.value,
    };
    for (const [name, value] of Object.entries(values)) if (field[name]) field[name].value = value;
    if (field.blend) field.blend.closest("label").hidden = viewer.view.mix !== "blend";
    field.limits.value = [low, high].map((value) => Number(value.toPrecision(3))).join(" to ");
    viewer.root.querySelector(".state").textContent = scene.states.length > 1 && viewer.setup === scene.viewers.main
      ? [state.name, state.note].filter(Boolean).join(": ") : "";
    viewer.root.querySelector(".readout").value =
      viewer.describe(viewer.position) + (viewer.ruler.length > 1 ? ` · ruler ${viewer.measured}` : "");
    for (const { figure, plane, depth, canvas } of viewer.panes) {
      figure.querySelector("figcaption").textContent = canvas.ariaLabel = plane.name;
      const slider = figure.querySelector("input"), reach = viewer.framing.extent[0] / 2;
      if (slider) Object.assign(slider, { min: -reach, max: reach, value: depth, ariaLabel: `Slice: ${plane.name}` });
      canvas.style.touchAction = viewer.zoom > 1 || field.ruler.checked ? "none" : "pan-y";
    }
  };
}

function connectPane(pane) {
  const { viewer, canvas, figure } = pane, isRuling = () => viewer.root.querySelector("form").ruler.checked;
  const on = (type, act, target = canvas) => target?.addEventListener(type, (event) => {
    if (act(event) === false) return;
    event.preventDefault();
    viewer.draw();
  }, { passive: false });
  const pointOf = ({ clientX, clientY }) => {
    const box = canvas.getBoundingClientRect();
    return pane.pointAt((clientX - box.x) / box.width, (clientY - box.y) / box.height);
  };
  const move = (direction, by) => { viewer.position = add(viewer.position, direction, by); };
  const slice = (steps) => viewer.panes.length > 1 && move(pane.normal, steps * viewer.step);
  let held = null;

  on("input", ({ target }) => move(pane.normal, target.value - pane.depth), figure.querySelector("input"));
  on("wheel", (event) =>
    event.ctrlKey ? viewer.zoomTo(viewer.zoom * 2 ** (-event.deltaY / 300), pointOf(event)) : slice(Math.sign(event.deltaY)));
  canvas.addEventListener("pointerdown", (event) => { held = { event, point: pointOf(event), dragged: false }; });
  on("pointermove", (event) => {
    if (!held || !event.buttons) {
      viewer.root.querySelector(".readout").value = viewer.drawing ? "" : viewer.describe(pointOf(event));
      return false;
    }
    held.dragged ||= Math.hypot(event.clientX - held.event.clientX, event.clientY - held.event.clientY) > 4;
    if (!held.dragged) return false;
    if (isRuling()) viewer.ruler = [held.point, pointOf(event)];
    else viewer.centre = add(viewer.centre, add(held.point, pointOf(event), -1));
  });
  on("pointerleave", () => {});  // the readout goes back to the crosshair
  on("click", (event) => {
    if (!held?.dragged) isRuling() ? viewer.measure(pointOf(event)) : (viewer.position = pointOf(event));
    held = null;
  });
  on("keydown", ({ key, shiftKey, ctrlKey, metaKey, altKey }) => {
    const arrow = { ArrowLeft: ["right", -1], ArrowRight: ["right", 1], ArrowUp: ["down", -1], ArrowDown: ["down", 1] }[key];
    const frame = (by) => frames.length && viewer.setup === scene.viewers.main &&
      (viewer.state = frames[(Math.max(frames.indexOf(viewer.state), -by) + by + frames.length) % frames.length]);
    const keys = {
      pageup: () => slice(-1), pagedown: () => slice(1), ",": () => frame(-1), ".": () => frame(1),
      "+": () => viewer.zoomTo(viewer.zoom * 1.41), "=": () => keys["+"](), "-": () => viewer.zoomTo(viewer.zoom / 1.42),
      0: () => viewer.reset(), r: () => viewer.measure(viewer.position),
    };
    if (ctrlKey || metaKey || altKey || !(arrow || keys[key.toLowerCase()])) return false;
    if (!arrow) keys[key.toLowerCase()]();
    else if (shiftKey) viewer.centre = add(viewer.centre, pane.plane[arrow[0]], (arrow[1] * pane.width) / 20);
    else move(pane.plane[arrow[0]], (arrow[1] * viewer.step) / Math.min(viewer.zoom, 2));
  });
}

const viewers = Object.fromEntries([...document.querySelectorAll("[data-viewer]")].map((root) => {
  const viewer = new Viewer(root);
  connectForm(viewer);
  viewer.panes.forEach(connectPane);
  new ResizeObserver(() => viewer.draw()).observe(root);
  viewer.draw();
  return [root.dataset.viewer, viewer];
}));

document.addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
  const { main } = viewers, { views } = main.setup;
  if (key.toLowerCase() !== "f" || ctrlKey || metaKey || altKey || target.matches?.("[type=text], select")) return;
  main.view = views[main.view === views[0] ? 1 : 0] ?? main.view;
  main.draw();
});
