// The front page of `uncreg serve`. All that is shown goes through textContent, so a text stays text.
const byId = (id) => document.getElementById(id);
const fields = new Map();
let promise = "";

// The server's notes on a row, as sentences for the person who typed it.
const ADVICE = [
  [/^not scored/, "Type something to score."],
  [/language|characters that the encoder/, "The model does not read this language or script, so do not rely on this answer."],
  [/^cut/, "The text is too long, so only a part of it was read."],
  [/empty/, "A box was left empty, so the answer is less sure."],
];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function warn(messages) {
  byId("warnings").replaceChildren(...messages.map((message) => element("p", {}, message)));
  byId("warnings").hidden = !messages.length;
}

// The body of the answer, or nothing after showing why there is none.
async function call(route, body) {
  const token = byId("token").value.trim();
  try {
    const response = await fetch(route, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify(body),
    });
    const answer = await response.json();
    byId("login").hidden = response.status !== 401;
    if (response.ok) return answer;
    warn(response.status !== 401 ? [answer.detail] : token ? ["That is not this server's token."] : []);
  } catch {
    warn(["The server does not answer."]);
  }
}

// A file with no header gives its columns numbers for names.
const title = (name) => (/^\d+$/.test(name) ? `Input ${[...fields.keys()].indexOf(name) + 1} (column ${name})` : name);

function showPromise() {
  byId("promise").textContent = promise.replace("90 in 100", `${Math.round(100 * byId("level").value)} in 100`);
}

async function openModel() {
  const card = await call("model");
  if (!card) return;
  warn([]);
  const record = card.targets ? Object.values(card.targets)[0] : card;
  const encoder = card.encoder ? ` on ${card.encoder.name}` : "";
  byId("about").textContent = `The method ${card.method}${encoder}, fitted on ${record.training_rows.toLocaleString("en")} rows.`;
  const records = Object.values(card.targets ?? [card]);
  byId("subject").textContent = records.map((each) => each.subject).join(" ");
  byId("verdict").textContent = `When it was tested: ${[...new Set(records.map((each) => each.verdict))].join(" ")}`;
  promise = record.promise_in_words.replace(/ \([^)]*\)/g, "").replaceAll("`", "");
  showPromise();
  for (const [role, names] of Object.entries(card.columns)) {
    for (const name of names) {
      const kind = role === "feature" ? { type: "number", step: "any" } : {};
      fields.set(name, role === "text" ? element("textarea", { rows: 4, dir: "auto" }) : element("input", kind));
    }
  }
  byId("fields").replaceChildren(...[...fields].map(([name, field]) => element("label", {}, title(name), field)));
  byId("ask").hidden = false;
}

// One target's headline, and its bars. Those inside the interval or set are blue.
function panel({ target, bars }, row) {
  const value = (name) => row[`pred_${target && `${target}_`}${name}`];
  const level = `${Math.round(100 * value("level"))}%`;
  const digits = Math.min(Math.max(1 - Math.floor(Math.log10(value("std") || 0.1)), 0), 12);
  const score = (name, infinite) => value(name)?.toFixed(digits) ?? infinite;
  const set = value("set") && JSON.parse(value("set"));
  const [lower, upper] = [value("lower") ?? -Infinity, value("upper") ?? Infinity];
  let headline = value("class") ? `${value("class")} (${score("mean")})` : score("mean");
  if (set) headline = `${value("class")}; the ${level} set is ${set.join(", ")}`;
  else if (bars.length) headline += `; the ${level} interval is ${score("lower", "−∞")} to ${score("upper", "∞")}`;

  const highest = Math.max(...bars.map((bar) => bar.probability));
  const isInside = (bar) => (set ? set.includes(bar.name) : bar.from >= lower - 1e-9 && bar.to <= upper + 1e-9);
  const cells = bars.flatMap((bar) => {
    const filled = element("div", { className: isInside(bar) ? "bar inside" : "bar" });
    filled.style.width = `${(100 * bar.probability) / highest}%`;
    return [element("bdi", {}, bar.name), filled, element("span", {}, `${(100 * bar.probability).toFixed(1)}%`)];
  });
  let caption = bars.length ? `The probability of each label. Blue marks the ${set ? "set" : "interval"}.` : "";
  if (bars.length && bars.every((bar) => bar.from === bar.to)) {
    const held = bars.filter(isInside).reduce((sum, bar) => sum + bar.probability, 0);
    caption += ` It holds ${Math.round(100 * held)}% for this row: it takes whole labels, so it holds at least ${level}.`;
  }
  const novelty = value("novelty");
  const unusual = novelty > 0.95 ? ` It is more unusual than ${Math.floor(99.9 * novelty)}% of the rows that the model learnt from, so check this answer.` : "";
  if (novelty != null) caption += unusual || " It is much like the rows that the model learnt from.";
  return element(
    "section",
    {},
    element("h2", {}, target ? `${target}: ${headline}` : headline),
    element("p", { className: "note" }, caption),
    element("div", { className: "bars" }, ...cells),
  );
}

async function score() {
  const row = Object.fromEntries([...fields].map(([name, field]) => [name, field.value]));
  byId("result").replaceChildren();
  warn([]);
  Object.assign(byId("score"), { disabled: true, textContent: "Scoring…" });
  const answer = await call("page/predict", { rows: [row], level: Number(byId("level").value) });
  Object.assign(byId("score"), { disabled: false, textContent: "Score" });
  if (answer) {
    const [scored] = answer.predictions;
    byId("result").replaceChildren(...answer.pictures.map((picture) => panel(picture, scored)));
    const notes = (scored.pred_note ?? "").split("; ").filter(Boolean);
    const advice = notes.map((note) => ADVICE.find(([pattern]) => pattern.test(note))?.[1] ?? `This row ${note}.`);
    warn([...new Set([...advice, ...answer.warnings.filter((message) => message.includes("calibration rows"))])]);
  }
  byId("answer").scrollIntoView({ block: "nearest" });
}

for (const [form, action] of [["login", openModel], ["ask", score]]) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
byId("level").addEventListener("change", () => {
  showPromise();
  if (byId("result").children.length) score();
});
openModel();
