"use strict";
// Users' names reach the page only as text nodes and attribute values, never as markup.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { images, galleries, noClass } = data;
const OPTIONS_SHOWN = 48;
const SHELVES_SHOWN = 30;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const quiet = (text) => element("span", { className: "quiet" }, text);
const breakable = (name) => name.split(/(?<=_)/).flatMap((piece) => [piece, element("wbr")]);
const percent = (rate) => `${Math.round(100 * rate)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fileName = (image) => image.path.split(/[\\/]/).at(-1);
const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/[\p{M}\s_-]+/gu, "");

// The work is a log of [image's id, label or null]. So undo survives a reload, as the labels do.

const byId = new Map(images.map((image) => [image.id, image]));
const indexByImage = new Map(images.map((image, index) => [image, index]));
let log = [];
let labels = new Map();
let skippedIds = new Set();
let queue = [];
let current;
let isKept = true;
let savedFile = null;

function replay() {
  const own = log.filter(([id]) => byId.has(id)).map(([id, label]) => [byId.get(id), label]);
  labels = new Map([...new Map(own)].filter(([, label]) => label !== null));
  queue = [...new Set([...data.queue.map((index) => images[index]), ...labels.keys()])];
}

function withStorage(action) {
  try {
    if (isKept) action(localStorage);
  } catch {
    isKept = false;
    $("forgetful").hidden = false;
  }
  replay();
}

const skippedKey = `${data.storageKey}-skipped`;

function restore() {
  withStorage((storage) => {
    log = JSON.parse(storage.getItem(data.storageKey) ?? "[]");
    skippedIds = new Set(JSON.parse(storage.getItem(skippedKey) ?? "[]"));
  });
}

function keep() {
  withStorage((storage) => {
    storage.setItem(data.storageKey, JSON.stringify(log));
    storage.setItem(skippedKey, JSON.stringify([...skippedIds]));
  });
}

function nextUnlabelled() {
  const after = queue.indexOf(current) + 1;
  return [...queue.slice(after), ...queue.slice(0, after)].find((image) => !labels.has(image));
}

let cameFrom = null;

function give(label) {
  restore();
  log.push([current.id, label]);
  keep();
  if (label === null) return show(current);
  const gallery = cameFrom;
  show(gallery ? current : (nextUnlabelled() ?? current), `Last label: ${label}`);
  if (gallery) {
    location.hash = gallery.view;
    route();
    gallery.tile.focus();
  }
}

function undo() {
  restore();
  const last = log.findLastIndex(([id]) => byId.has(id));
  if (last < 0) return;
  const [[id]] = log.splice(last, 1);
  keep();
  show(byId.get(id), "Undone");
}

function step(by) {
  const place = queue.indexOf(current);
  if (by > 0 && place >= 0 && !labels.has(current)) {
    restore();
    skippedIds.add(current.id);
    keep();
  }
  show((place < 0 ? queue[0] : queue.at((place + by) % queue.length)) ?? current);
}

// The file.

function csv() {
  const inert = (text) => (data.formulaStarts.some((start) => text.startsWith(start)) ? `'${text}` : text);
  const cell = (text) => `"${inert(text).replaceAll('"', '""')}"`;
  // A blank pick is never offered again, so only skipped ones are saved. A random sample is saved whole.
  const saved = queue.filter((image) => !galleries || labels.has(image) || skippedIds.has(image.id));
  const rows = saved.map((image) => {
    const index = indexByImage.get(image);
    const selection = galleries ? [data.queries[index] ?? "user"] : [];
    return [image.path, labels.get(image) ?? "", ...selection, data.imageIds[index]].map(cell).join(",");
  });
  return `\ufeffpath,label,${galleries ? "selection," : ""}image_id\n${rows.join("\n")}\n`;
}

function save() {
  if (!labels.size) return;
  savedFile = csv();
  const href = URL.createObjectURL(new Blob([savedFile], { type: "text/csv" }));
  element("a", { href, download: data.fileName }).click();
  location.hash = "label";
  drawProgress();
}

// The classes to choose from.

const option = (name, examples = [], note = "") => ({ name, examples, note, folded: folded(name) });
const classes = data.classes.map(({ name, examples }) => option(name, examples));
const none = option(noClass, [], "of no known class");
const byName = new Map([...classes, none].map((each) => [each.name, each]));
// A character cannot be both a shortcut and the start of a search.
if (!classes.some(({ name }) => name.startsWith("-"))) none.key = "-";
if (classes.every(({ name }) => /^\d$/.test(name))) {
  for (const each of classes) each.key = each.name;
} else if (classes.length <= 10 && !classes.some(({ name }) => /^\d/.test(name))) {
  classes.forEach((each, index) => (each.key = String((index + 1) % 10)));
}
const byKey = new Map([...classes, none].filter(({ key }) => key).map((each) => [each.key, each]));
const addedNames = () => [...new Set(labels.values())].filter((name) => !byName.has(name));
let listed = [];
let marked = -1;

function matching(typed) {
  const added = addedNames().map((name) => option(name, [], "new class"));
  if (!typed) {
    // A few classes keep their places, so that the hand can learn them.
    if (classes.length <= 10) return [...classes, ...added, none];
    const likeliest = (current.likeliest ?? []).map((index) => classes[index]);
    return [...new Set([byName.get(current.answer) ?? none, ...likeliest, none, ...added, ...classes])];
  }
  const whole = folded(typed);
  const words = typed.split(/\s+/).map(folded);
  const rank = (each) => (each.name === typed ? 0 : each.folded === whole ? 1 : each.folded.startsWith(whole) ? 2 : 3);
  const found = [...classes, ...added, none].filter((each) => words.every((word) => each.folded.includes(word)));
  found.sort((a, b) => rank(a) - rank(b));
  const canAdd = galleries && !found.some((each) => rank(each) <= 1);
  const room = OPTIONS_SHOWN - 1;
  return canAdd ? found.toSpliced(room, 0, { ...option(typed, [], "add as a new class"), isNew: true }) : found;
}

const exampleRow = (urls) =>
  element("div", { className: "examples" }, ...urls.map((src) => element("img", { src, alt: "A source example" })));

function drawOptions() {
  const typed = $("search").value.trim();
  const found = matching(typed);
  listed = found.slice(0, OPTIONS_SHOWN);
  const cards = listed.map((each, index) => {
    const isAnswer = each.name === current.answer;
    const note = isAnswer ? `suggested, ${percent(current.confidence)}` : each.note;
    const key = element("kbd", {}, typed ? "" : (each.key ?? ""));
    const title = element("p", {}, key, element("b", {}, ...breakable(each.name)), quiet(note));
    const properties = { id: `option-${index}`, className: "option", role: "option", onclick: () => give(each.name) };
    return element("div", properties, title, exampleRow(each.examples));
  });
  $("options").replaceChildren(...cards);
  const unlisted = found.length - listed.length;
  $("unlisted").textContent = unlisted ? `Type to find the other ${unlisted.toLocaleString("en")}.` : "";
  if (!found.length) $("unlisted").textContent = "No class has that name.";
  // A new class is never marked unasked, so that a typo cannot become one.
  const wanted = labels.get(current) ?? current.answer;
  mark(listed.findIndex((each) => (typed ? !each.isNew : each.name === wanted)));
}

function mark(index) {
  marked = index;
  [...$("options").children].forEach((card, place) => (card.ariaSelected = place === index));
  $("search").setAttribute("aria-activedescendant", index < 0 ? "" : `option-${index}`);
}

function moveMark(by) {
  if (!listed.length) return;
  mark(marked < 0 ? 0 : (marked + by + listed.length) % listed.length);
  $(`option-${marked}`).scrollIntoView({ block: "nearest" });
}

// Drawing.

const stripButtons = new Map();
const tiles = [];

function stripButton(image) {
  if (!stripButtons.has(image)) {
    const picture = element("img", { src: image.url, alt: fileName(image), loading: "lazy" });
    stripButtons.set(image, element("button", { tabIndex: -1, onclick: () => show(image) }, picture));
  }
  const button = stripButtons.get(image);
  button.classList.toggle("labelled", labels.has(image));
  button.ariaCurrent = image === current;
  button.title = labels.get(image) ?? "";
  return button;
}

function drawProgress() {
  const left = queue.length - labels.size;
  const isSaved = savedFile !== null && savedFile === csv();
  $("progress").textContent = `${labels.size} of ${queue.length} labelled${isSaved ? ", saved" : ""}`;
  $("save").disabled = !labels.size;
  $("undo").disabled = !log.some(([id]) => byId.has(id));
  $("finish").hidden = !labels.size || (left > 0 && !isSaved);
  if (left && !galleries) $("advice").textContent = `Label the other ${left} too, and save again. Then run:`;
  else if (isSaved) $("advice").textContent = `Move the newest download to where you ran fdd, as ${data.fileName}. Then:`;
  else $("advice").textContent = `All labelled. Save ${data.fileName} with Ctrl S, then run:`;
  $("command").textContent = data.command + (addedNames().length ? " --add-classes" : "");
  tiles.forEach(captionTile);
}

function show(image, message = "") {
  [current, cameFrom] = [image, null];
  $("nothing").hidden = Boolean(image);
  $("desk").hidden = !image;
  drawProgress();
  if (!image) return;
  Object.assign($("picture"), { src: image.url, title: image.path });
  $("place").textContent = queue.includes(image) ? `Image ${queue.indexOf(image) + 1} of ${queue.length}` : "";
  $("file").textContent = fileName(image);
  $("said").replaceChildren(labels.has(image) ? element("b", {}, `Labelled ${labels.get(image)}`) : quiet(message));
  $("clear").disabled = !labels.has(image);
  const buttons = queue.map(stripButton);
  if (buttons.length !== $("strip").children.length) $("strip").replaceChildren(...buttons);
  $("strip").scrollTop = (stripButtons.get(image)?.offsetTop ?? 0) - 40;
  $("search").value = "";
  drawOptions();
  focusSearch();
}

function focusSearch() {
  // On a touch screen, focus would cover the image with the keyboard.
  if (!matchMedia("(pointer: coarse)").matches) $("search").focus({ preventScroll: true });
}

function captionTile({ tile, image, named }) {
  const answer = `${named ? `${image.answer} ` : ""}${percent(image.confidence)}`;
  tile.classList.toggle("labelled", labels.has(image));
  tile.lastChild.replaceChildren(...breakable(labels.has(image) ? `✓ ${labels.get(image)}` : answer));
}

function gallery(indices, named) {
  const made = indices.map((index) => {
    const image = images[index];
    const picture = element("img", { src: image.url, alt: fileName(image), loading: "lazy" });
    const tile = element("button", { className: "tile", title: image.path }, picture, element("span"));
    tile.onclick = () => {
      const from = { view, tile };
      location.hash = "label";
      route();
      show(image);
      cameFrom = from;
    };
    tiles.push({ tile, image, named });
    captionTile(tiles.at(-1));
    return tile;
  });
  return element("div", { className: "gallery" }, ...made);
}

function shelf({ name, size, images: indices }, isClass) {
  const about = element("p", { className: "quiet" }, counted(size, "image"));
  const examples = exampleRow((isClass && byName.get(name)?.examples) || []);
  const side = element("div", {}, element("h3", {}, ...breakable(name)), about, examples);
  return element("div", { className: "shelf" }, side, gallery(indices, !isClass));
}

const shelves = new Map();
let shelvesShown = SHELVES_SHOWN;

function drawShelves() {
  const typed = folded($("filter").value);
  const found = galleries.classes.filter(({ name }) => folded(name).includes(typed));
  const shown = found.slice(0, shelvesShown);
  for (const each of shown) if (!shelves.has(each)) shelves.set(each, shelf(each, true));
  $("shelves").replaceChildren(...shown.map((each) => shelves.get(each)));
  $("more").hidden = shown.length === found.length;
}

let view;

function route() {
  const sections = [...document.querySelectorAll("[data-view]")];
  const asked = sections.find((section) => `#${section.dataset.view}` === location.hash) ?? sections[0];
  if (view === asked.dataset.view) return;
  view = asked.dataset.view;
  for (const section of sections) section.hidden = section !== asked;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}`;
  scrollTo(0, 0);
  if (view === "label") focusSearch();
}

// The keyboard.

function actionFor({ key, ctrlKey, metaKey, altKey, shiftKey, target }) {
  const isCommand = (ctrlKey || metaKey) && !altKey;
  if (isCommand && key.toLowerCase() === "s") return save;
  if (view !== "label" || !current) return null;
  const isSearching = $("search").value.trim() !== "";
  if (isCommand) return key.toLowerCase() === "z" && !shiftKey && !isSearching ? undo : null;
  if (key === "ArrowDown" || key === "ArrowUp") return () => moveMark(key === "ArrowDown" ? 1 : -1);
  if (key === "Escape") return () => show(current);
  if (target.closest("button, a") && (key === "Enter" || key === " ")) return null;
  if (key === "Enter") return () => marked >= 0 && give(listed[marked].name);
  if (!isSearching && !altKey) {
    if (key === "ArrowRight" || key === "ArrowLeft") return () => step(key === "ArrowRight" ? 1 : -1);
    if (byKey.has(key)) return () => give(byKey.get(key).name);
  }
  if (key.length === 1) $("search").focus();
  return null;
}

addEventListener("keydown", (event) => {
  const action = !event.isComposing && actionFor(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not label images that nobody has seen.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});
addEventListener("hashchange", route);
addEventListener("storage", (event) => {
  if (event.key !== data.storageKey) return;
  restore();
  show(current);
});
addEventListener("beforeunload", (event) => {
  if (!isKept && labels.size && savedFile !== csv()) event.preventDefault();
});
// A few pixels are easier to read when they are not spread over the whole frame.
$("picture").onload = ({ target }) => target.classList.toggle("tiny", target.naturalWidth + target.naturalHeight <= 64);
$("none-key").hidden = !none.key;
$("search").oninput = drawOptions;
$("save").onclick = save;
$("undo").onclick = undo;
$("clear").onclick = () => give(null);
$("skip").onclick = () => step(1);

restore();
route();
show(nextUnlabelled() ?? queue[0]);
if (galleries) {
  drawShelves();
  $("doubts").append(gallery(galleries.unsure.images, true));
  $("groups").append(...galleries.groups.map((group) => shelf(group, false)));
  $("filter").oninput = drawShelves;
  $("more").onclick = () => {
    shelvesShown += SHELVES_SHOWN;
    drawShelves();
  };
}
