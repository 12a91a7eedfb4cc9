// Results as elements. Users' text only ever becomes a text node.
const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const HUES = [217, 24, 150, 285, 48, 340, 185, 95];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function card(title, ...children) {
  return element("section", { className: "card" }, element("h2", {}, title), ...children);
}

const note = (text) => element("p", { className: "note" }, text);
const figure = (value) => element("p", { className: "figure" }, String(Number(value.toPrecision(4))));

function bars(scores, chosen) {
  const rows = scores.slice(0, 10).map(([label, score]) =>
    element(
      "div",
      { className: chosen.includes(label) ? "bar chosen" : "bar" },
      element("span", {}, label),
      element("i", { style: `--share: ${percent(score)}` }),
      element("b", {}, percent(score)),
    ),
  );
  return element("div", { className: "bars" }, ...rows);
}

// Places count code points, as Python's do.
function marked(text, spans, mark) {
  const characters = [...text];
  const passage = element("p", { className: "passage", dir: "auto" });
  let done = 0;
  for (const span of spans) {
    const inside = characters.slice(span.start, span.end).join("");
    passage.append(characters.slice(done, span.start).join(""), mark(span, inside));
    done = span.end;
  }
  passage.append(characters.slice(done).join(""));
  return passage;
}

function tagged(inside, tag, title, number = 0) {
  const style = `--hue: ${HUES[number % HUES.length]}`;
  return element("mark", { className: "tagged", title, style }, inside, element("small", {}, tag));
}

function explanationCards(found) {
  const cards = found.score === null ? [] : [wordsCard(found)];
  return found.attention ? [...cards, attentionCard(found)] : cards;
}

function wordsCard({ texts, label, score, words }) {
  const most = Math.max(...words.map((word) => Math.abs(word.weight))) || 1;
  const weighed = ({ weight }, inside) => {
    const style = `--tint: var(--${weight > 0 ? "first" : "second"}); --share: ${percent((0.55 * Math.abs(weight)) / most)}`;
    return element("mark", { className: "weighed", title: weight.toFixed(2), style }, inside);
  };
  return card(
    "Which words count",
    label === null ? figure(score) : bars([[label, score]], [label]),
    ...texts.map((text, side) => marked(text, words.filter((word) => word.side === side), weighed)),
    note("Each word was deleted in turn. Blue ones support this result, and orange ones speak against it."),
  );
}

function attentionCard({ tokens, attention }) {
  const [layers, heads, count] = attention.shape;
  const levels = Uint8Array.from(atob(attention.bytes), (byte) => byte.charCodeAt(0));
  const level = (layer, head, cell) => levels[(layer * heads + head) * count * count + cell];

  function picture(layer, head) {
    const canvas = element("canvas", { width: count, height: count });
    const image = new ImageData(count, count);
    for (let cell = 0; cell < count * count; cell++) image.data.set([58, 123, 224, level(layer, head, cell)], 4 * cell);
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }

  const overview = element("div", { className: "heads", style: `--count: ${heads}` });
  const detail = element("div", { className: "scrolls" });
  const caption = element("h3");
  const axis = (className) => element("div", { className }, ...tokens.map((token) => element("span", {}, token)));

  function show(layer, head) {
    for (const [place, button] of [...overview.children].entries()) button.ariaPressed = place === layer * heads + head;
    caption.textContent = `Layer ${layer + 1}, head ${head + 1}`;
    const style = `--count: ${count}`;
    detail.replaceChildren(element("div", { className: "map", style }, axis("keys"), axis("queries"), picture(layer, head)));
  }

  for (let layer = 0; layer < layers; layer++) {
    for (let head = 0; head < heads; head++) {
      const title = `Layer ${layer + 1}, head ${head + 1}`;
      overview.append(element("button", { title, onclick: () => show(layer, head) }, picture(layer, head)));
    }
  }
  show(layers - 1, 0);
  const sides = element("div", { className: "attention" }, overview, element("div", {}, caption, detail));
  return card("Attention", sides, note("A row of small maps for each layer. In a map, each row shows where its token looks."));
}
