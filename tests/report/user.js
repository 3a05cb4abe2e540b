// What a user does to a page, as events. A test's steps run in `act`.
const find = (selector, name) => (name ? find(`[data-viewer=${name}]`) : document).querySelector(selector);
const fire = (target, event) => target.dispatchEvent(event);
const pause = () => new Promise((resolve) => setTimeout(resolve, 10));

async function drawn() {
  do await pause(); while (find("[aria-busy=true]"));
}

async function set(name, value) {
  const field = find("form").elements[name];
  if (field instanceof RadioNodeList) field[value].click();
  else if (field.type === "checkbox") field.click();
  else fire(Object.assign(field, { value }), new Event("input", { bubbles: true }));
  await drawn();
}

async function press(key, name = "main") {
  fire(find("canvas", name), new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }));
  await drawn();
}

// Places are shares of the first picture's width and height.
function pointer(type, [x, y], name = "main", buttons = 0) {
  const canvas = find("canvas", name), box = canvas.getBoundingClientRect();
  fire(canvas, new PointerEvent(type, { clientX: box.x + x * box.width, clientY: box.y + y * box.height, buttons }));
}

async function drag(from, to, name = "main") {
  pointer("pointerdown", from, name, 1);
  pointer("pointermove", to, name, 1);
  pointer("click", to, name);
  await drawn();
}

// Slide the first picture to a point's slice, and give its place there.
async function slideTo(point, name) {
  const [pane] = viewers[name].panes, slider = find("figure input", name);
  if (slider) {
    slider.value = dot(add(point, viewers[name].framing.centre, -1), pane.normal);
    fire(slider, new Event("input"));
    await drawn();
  }
  return pane.placeOf(point);
}

async function goTo(point, name) {
  const place = await slideTo(point, name);
  await drag(place, place, name);
}

async function hover(point) {
  pointer("pointermove", await slideTo(point, "main"));
  return find(".readout").value;
}

const digests = () => [...find("[data-viewer]").querySelectorAll("canvas")].map((canvas) =>
  canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.reduce((sum, level) => (sum * 31 + level) | 0));

const saved = [];
URL.createObjectURL = (blob) => (saved.push(blob), "#");
async function downloaded() {
  while (!saved.length) await pause();
  return saved.pop();
}

// The lowest contrast of any text with the page, as WCAG defines it.
function faintest() {
  const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((level) => ((level / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, share, channel) => sum + share * [0.2126, 0.7152, 0.0722][channel], 0.05);
  const paper = light(getComputedStyle(document.body).backgroundColor);
  const inks = [...document.querySelectorAll("main :not(:disabled)")].filter((part) => part.innerText);
  return Math.min(...inks.map((part) => light(getComputedStyle(part).color)).map((ink) => Math.max(ink / paper, paper / ink)));
}

const act = (steps) => Promise.race([
  drawn().then(steps),
  new Promise((_, reject) => setTimeout(() => reject(new Error("The page never came to rest.")), 90_000)),
]);
