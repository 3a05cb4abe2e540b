// The scene's volumes, and their values at points. `report/viewer/scene.py` describes the scene.
const scene = JSON.parse(document.getElementById("scene").textContent);

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const add = (a, b, times = 1) => a.map((value, axis) => value + times * b[axis]);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];

const volumesOf = (state, key) => state.volumes[key] ?? scene.states[0].volumes[key] ?? [];

// A volume is stored as a picture of its slices, side by side.
async function decode({ size: [nx, ny, nz], columns, source }) {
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
  return voxels;
}

function load(state) {
  const volumes = [...Object.keys(scene.layers).flatMap((key) => volumesOf(state, key)), ...(state.warp ?? [])];
  return Promise.all(volumes.map(async (volume) => { volume.voxels = await (volume.decoding ??= decode(volume)); }));
}

// Points are a flat array of x, y and z. Each takes its value from the first volume that reaches it, or else is NaN.
function valuesAt(volumes, points, { nearest = false, extend = false } = {}) {
  const values = new Float32Array(points.length / 3).fill(NaN);
  for (const { voxels, size: [nx, ny, nz], to_index: [a, b, c], range: [low, high] } of volumes) {
    const gain = (high - low) / 255;
    for (let n = 0; n < values.length; n++) {
      if (!Number.isNaN(values[n])) continue;
      const p = points[3 * n], q = points[3 * n + 1], r = points[3 * n + 2];
      let x = a[0] * p + a[1] * q + a[2] * r + a[3], y = b[0] * p + b[1] * q + b[2] * r + b[3];
      let z = c[0] * p + c[1] * q + c[2] * r + c[3];
      if (!extend && (x < -0.5 || y < -0.5 || z < -0.5 || x > nx - 0.5 || y > ny - 0.5 || z > nz - 0.5)) continue;
      x = clamp(x, 0, nx - 1), y = clamp(y, 0, ny - 1), z = clamp(z, 0, nz - 1);
      if (nearest) x = Math.round(x), y = Math.round(y), z = Math.round(z);
      const i = x | 0, j = y | 0, k = z | 0, u = x - i, v = y - j, w = z - k;
      const at = (k * ny + j) * nx + i, dx = u ? 1 : 0, dy = v ? nx : 0, dz = w ? nx * ny : 0;
      const near = (1 - v) * along(voxels, at, dx, u) + v * along(voxels, at + dy, dx, u);
      const far = (1 - v) * along(voxels, at + dz, dx, u) + v * along(voxels, at + dz + dy, dx, u);
      values[n] = low + gain * (near + w * (far - near));
    }
  }
  return values;
}

const along = (voxels, at, step, share) => voxels[at] + share * (voxels[at + step] - voxels[at]);

// From points of the echo to points of the scan.
function toScan({ matrix, warp = [] }, points) {
  if (!matrix) return points;
  const moved = new Float64Array(points.length);
  for (let axis = 0; axis < 3; axis++) {
    const [x, y, z, shift] = matrix[axis], more = warp[axis] && valuesAt([warp[axis]], points, { extend: true });
    for (let at = 0; at < points.length; at += 3)
      moved[at + axis] = x * points[at] + y * points[at + 1] + z * points[at + 2] + shift + (more ? more[at / 3] : 0);
  }
  return moved;
}

// A reader of any layer at some points of a viewer.
function layersAt(viewer, points) {
  let inScan = viewer.setup.in_scan ? points : null;
  return (key) => {
    const layer = scene.layers[key], where = layer.in_scan ? (inScan ??= toScan(viewer.state, points)) : points;
    return valuesAt(volumesOf(viewer.state, key), where, { nearest: layer.kind === "classes" });
  };
}
