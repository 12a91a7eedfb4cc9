const NAMES = { answer: ["Question", "Context"], lm: ["Prompt"], seq2seq: ["Source"] };
const HINTS = { fill: "Put [MASK] where a word is missing", relate: "Mark <e1>one entity</e1> and <e2>another</e2>" };
const WRITERS = ["lm", "seq2seq"];
let models = [];
let running = new AbortController();

const VIEWS = {
  classify: ({ scores, label, unsure }) => [
    card(unsure ? "Scores (unsure)" : "Scores", bars(Object.entries(scores).sort((a, b) => b[1] - a[1]), [label])),
  ],
  multilabel: ({ scores, labels }) => [card("Scores", bars(Object.entries(scores).sort((a, b) => b[1] - a[1]), labels))],
  regress: ({ value }) => [card("Value", figure(value))],
  tag: ({ entities }, [text], model) => {
    const kinds = [...new Set(model.labels.map((tag) => tag.replace(/^[A-Z]-/, "")))].filter((kind) => kind !== "O");
    const mark = (one, inside) => tagged(inside, one.label, percent(one.score), Math.max(0, kinds.indexOf(one.label)));
    return [card(entities.length ? "Entities" : "No entities", marked(text, entities, mark))];
  },
  answer: (answer, [, context]) => {
    const spans = answer.text === null ? [] : [answer];
    const mark = (_, inside) => tagged(inside, percent(answer.score), "");
    return [card(spans.length ? "Answer" : "No answer", marked(context, spans, mark))];
  },
  correct: ({ text, edits }) => {
    const mark = (edit, inside) => tagged(inside, edit.wrong, "");
    return [card(edits.length ? "Corrected" : "Nothing to correct", marked(text, edits, mark))];
  },
  fill: ({ candidates }) =>
    candidates.map((words, i) => card(`Mask ${i + 1}`, bars(words.map((one) => [one.text, one.score]), [words[0].text]))),
  embed: ({ vector, value }) => {
    if (!vector) return [card("Cosine", figure(value))];
    const most = Math.max(...vector.map(Math.abs)) || 1;
    const cell = (x) => element("i", { title: x, style: `--tint: var(--${x > 0 ? "first" : "second"}); --share: ${percent(Math.abs(x) / most)}` });
    return [card(`A vector of ${vector.length} numbers`, element("div", { className: "vector" }, ...vector.map(cell)))];
  },
};

async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${byId("key").value}` };
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  byId("unlock").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function reporting(work) {
  byId("error").hidden = true;
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    byId("result").replaceChildren();
    Object.assign(byId("error"), { textContent: error.message, hidden: false });
  }
}

async function write(model, prompt, signal) {
  const body = { model: model.id, prompt, stream: true, max_tokens: null, temperature: model.task === "lm" ? 0.7 : 0 };
  const response = await call("v1/completions", body, signal);
  const written = element("span", { className: "written" });
  const before = model.task === "lm" ? prompt : "";
  byId("result").replaceChildren(card("Text", element("p", { className: "passage", dir: "auto" }, before, written)));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = "", part; !(part = await reader.read()).done; ) {
    const events = (unread + part.value).split("\n\n");
    unread = events.pop();
    for (const event of events.filter((one) => one !== "data: [DONE]")) {
      const { choices, error } = JSON.parse(event.slice("data: ".length));
      if (error) throw new Error(error.message);
      written.append(choices[0].text);
    }
  }
}

async function ask(explaining) {
  running.abort();
  const { signal } = (running = new AbortController());
  const model = models[byId("model").selectedIndex];
  const second = byId("second").value;
  const texts = model.pairs || (model.pairs === null && second) ? [byId("first").value, second] : [byId("first").value];
  const input = texts.length > 1 ? texts : texts[0];
  const started = performance.now();
  if (explaining) {
    const response = await call("v1/explain", { model: model.id, input }, signal);
    byId("result").replaceChildren(...explanationCards(await response.json()));
  } else if (WRITERS.includes(model.task)) {
    await write(model, input, signal);
  } else {
    const view = VIEWS[model.task] ?? VIEWS.classify;
    const body = { model: model.id, inputs: [input], all_scores: [VIEWS.classify, VIEWS.multilabel].includes(view) };
    const { results } = await (await call("v1/predict", body, signal)).json();
    byId("result").replaceChildren(...view(results[0], texts, model));
  }
  byId("status").textContent = `${Math.round(performance.now() - started)} ms`;
}

function choose() {
  running.abort();
  const { task, pairs } = models[byId("model").selectedIndex];
  const [first, second] = NAMES[task] ?? ["Text", pairs ? "Second text" : "Second text, if it is a pair"];
  byId("first-name").textContent = first;
  byId("second-name").textContent = second;
  byId("first").placeholder = HINTS[task] ?? "";
  byId("second").rows = pairs ? 3 : 1;
  byId("second-field").hidden = pairs === false;
  byId("error").hidden = true;
  byId("result").replaceChildren();
}

async function start() {
  ({ data: models } = await (await call("v1/models")).json());
  byId("model").replaceChildren(...models.map(({ id, task }) => element("option", { value: id }, `${id} · ${task}`)));
  byId("ask").hidden = false;
  choose();
  byId("first").focus();
}

byId("model").onchange = choose;
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  reporting(start);
};
byId("ask").onsubmit = (event) => {
  event.preventDefault();
  reporting(() => ask(event.submitter === byId("explain")));
};
byId("ask").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("ask").requestSubmit();
};
reporting(start);
