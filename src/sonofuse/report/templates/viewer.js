"use strict";
const slices = JSON.parse(document.getElementById("slices").textContent);
const controls = document.getElementById("controls");
const figures = [...document.querySelectorAll("figure[data-axis]")];
const [echoTint, scanTint] = [slices.tints.echo, slices.tints.scan].map(
  (colour) => colour.match(/\w\w/g).map((pair) => parseInt(pair, 16)));
const PIXELS = 384, SQUARES = 8, NEAR_MM = 8;
const counts = slices.layers.echo.size;
const place = counts.map((count) => count >> 1);  // the slice across x, y and z
const volumes = {};

const share = (axis) => (place[axis] + 0.5) / counts[axis];
const across = (axis) => [0, 1, 2].filter((other) => other !== axis);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// A layer is a picture of its slices, side by side.
async function unpack({ size: [nx, ny, nz], columns, source }) {
  const image = new Image();
  await new Promise((onload, onerror) => Object.assign(image, { onload, onerror, src: source }));
  const { width, height } = image;
  const context = Object.assign(document.createElement("canvas"), { width, height }).getContext("2d");
  context.drawImage(image, 0, 0);
  const sheet = context.getImageData(0, 0, width, height).data, voxels = new Uint8Array(nx * ny * nz);
  for (let z = 0, at = 0; z < nz; z++)
    for (let y = 0; y < ny; y++) {
      const row = (Math.floor(z / columns) * ny + y) * width + (z % columns) * nx;
      for (let x = 0; x < nx; x++) voxels[at++] = sheet[4 * (row + x)];
    }
  return { voxels, size: [nx, ny, nz], strides: [1, nx, nx * ny] };
}

// One plane of a layer at the canvas's size. The layers fill the same box, each with voxels of its own.
function cut(name, axis, width, height) {
  const { voxels, size, strides } = volumes[name], [u, v] = across(axis);
  const between = (along, position) => {
    const index = clamp(position * size[along] - 0.5, 0, size[along] - 1.001), low = Math.floor(index);
    return [low * strides[along], index - low];
  };
  const [base, depth] = between(axis, share(axis));
  const columns = Array.from({ length: width }, (_, x) => between(u, (x + 0.5) / width));
  const deep = (at) => voxels[at] + depth * (voxels[at + strides[axis]] - voxels[at]);
  const wide = (at, part) => (1 - part) * deep(at) + part * deep(at + strides[u]);
  const pixels = new Float32Array(width * height);
  for (let y = 0; y < height; y++) {
    const [row, down] = between(v, (y + 0.5) / height);
    for (let x = 0; x < width; x++) {
      const at = base + row + columns[x][0], part = columns[x][1];
      pixels[y * width + x] = (1 - down) * wide(at, part) + down * wide(at + strides[v], part);
    }
  }
  return pixels;
}

// Edges are a few millimetres wide. Only their crests are drawn, so that the wall shows beside them.
function drawEdges(picture, edges, tint) {
  const { width, data } = picture, reach = 4;
  const steps = [reach, reach * width, (reach - 1) * (width + 1), (reach - 1) * (width - 1)];
  for (let at = 0; at < edges.length; at++) {
    const height = edges[at];
    if (height < 64) continue;
    let bend = 9, offset = Infinity;
    for (const step of steps) {
      const own = 2 * height - edges[at - step] - edges[at + step];
      if (own > bend) [bend, offset] = [own, reach * Math.abs(edges[at + step] - edges[at - step]) / (2 * own)];
    }
    const opacity = clamp(1.7 - offset, 0, 1) * clamp((height - 64) / 64, 0, 1);
    for (let c = 0; c < 3; c++) data[4 * at + c] += opacity * (tint[c] - data[4 * at + c]);
  }
}

function drawMarks(context, axis, name, colour, labelled) {
  const { width, height } = context.canvas, [u, v] = across(axis);
  Object.assign(context, { strokeStyle: "#000", lineWidth: 3, font: "13px system-ui" });
  slices.marks[name].forEach((point, index) => {
    if (Math.abs(point[axis] - share(axis)) * slices.extent[axis] > NEAR_MM) return;
    const x = point[u] * width, y = point[v] * height;
    context.fillStyle = colour;
    context.beginPath();
    context.arc(x, y, 3.5, 0, 2 * Math.PI);
    context.stroke();
    context.fill();
    if (!labelled) return;
    context.strokeText(slices.names[index], x + 7, y - 6);
    context.fillStyle = "#fff";
    context.fillText(slices.names[index], x + 7, y - 6);
  });
}

function draw(figure) {
  const axis = Number(figure.dataset.axis), context = figure.querySelector("canvas").getContext("2d");
  const { width, height } = context.canvas, stage = controls.stage.value, blend = controls.blend.value / 100;
  const plane = (name) => cut(name, axis, width, height);
  const echo = plane("echo"), scan = plane(`scan ${stage}`), picture = context.createImageData(width, height);
  const square = (pixel) => Math.floor(pixel * SQUARES / PIXELS), checkered = controls.checkerboard.checked;
  const { data } = picture;
  for (let at = 0; at < echo.length; at++) {
    const ofScan = checkered ? (square(at % width) + square(Math.floor(at / width))) % 2 : blend;
    // In a mixture the echo is tinted, or the eye could not tell the two apart.
    const tinted = checkered ? 0 : Math.min(1, 4 * blend), gain = 1 + 1.6 * ofScan * (1 - ofScan);
    for (let c = 0; c < 3; c++)
      data[4 * at + c] = gain * (ofScan * scan[at] + (1 - ofScan) * echo[at] * (1 - tinted * (1 - echoTint[c] / 255)));
    data[4 * at + 3] = 255;
  }
  if (controls.echoEdges.checked) drawEdges(picture, plane("echo edges"), echoTint);
  if (controls.scanEdges.checked) drawEdges(picture, plane(`scan edges ${stage}`), scanTint);
  context.putImageData(picture, 0, 0);
  if (controls.landmarks.checked) {
    drawMarks(context, axis, `scan ${stage}`, slices.tints.scan, false);
    drawMarks(context, axis, "echo", slices.tints.echo, true);
  }
  figure.querySelector("input").value = place[axis];
  figure.querySelector("output").value = `${((share(axis) - 0.5) * slices.extent[axis]).toFixed(0)} mm from the middle`;
}

function drawAll() {
  figures.forEach(draw);
  controls.blend.disabled = controls.checkerboard.checked;
  document.getElementById("apart").hidden = !slices.apart.includes(controls.stage.value);
}

function connect(figure) {
  const axis = Number(figure.dataset.axis), [u, v] = across(axis);
  const canvas = figure.querySelector("canvas"), slider = figure.querySelector("input");
  const scale = PIXELS / Math.max(slices.extent[u], slices.extent[v]);
  [canvas.width, canvas.height] = [u, v].map((along) => Math.ceil(scale * slices.extent[along]));
  slider.max = counts[axis] - 1;
  const go = (along, index) => (place[along] = clamp(Math.floor(index), 0, counts[along] - 1));
  slider.addEventListener("input", () => { go(axis, Number(slider.value)); draw(figure); });
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    go(axis, place[axis] + Math.sign(event.deltaY));
    draw(figure);
  }, { passive: false });
  canvas.addEventListener("click", (event) => {
    go(u, counts[u] * event.offsetX / canvas.clientWidth);
    go(v, counts[v] * event.offsetY / canvas.clientHeight);
    drawAll();
  });
}

Promise.all(Object.entries(slices.layers).map(async ([name, layer]) => { volumes[name] = await unpack(layer); }))
  .then(() => {
    figures.forEach(connect);
    controls.addEventListener("input", drawAll);
    drawAll();
    document.body.dataset.ready = "yes";
  });
