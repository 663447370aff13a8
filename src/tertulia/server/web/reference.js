// The page at /docs: each route of the OpenAPI schema, with a form that sends it.

import { $, el, onSubmit } from "./dom.js";
import { prose } from "./markdown.js";
import { Schemas } from "./schemas.js";

const MOST_SHOWN = 200_000; // characters of a response

const api = await (await fetch("openapi.json")).json();
const schemas = new Schemas(api);

const field = (label, control, note) =>
  el("label", { class: "field" }, el("span", {}, label), control, note && el("small", {}, note));

// The key has a field of its own, and the browser sends cookies.
const isCredential = ({ name, in: place }) => place === "cookie" || name.toLowerCase() === "authorization";

function parameterField({ name, in: place, required, schema, description }) {
  const input = el("input", { name, required: required ? "" : null, placeholder: schema.default, autocomplete: "off" });
  const about = `${schemas.typeOf(schema).replace(" | null", "")}, in the ${place}${required ? "" : ", optional"}.`;
  return field(name, input, `${about} ${description ?? ""}`);
}

function bodyField({ content }) {
  const schema = content["application/json"]?.schema;
  if (!schema) return field("Body", el("input", { name: "$body", type: "file", required: "" }));
  const text = JSON.stringify(schemas.example(schema), null, 2);
  const box = el("textarea", { name: "$body", rows: text.split("\n").length + 1, spellcheck: "false" }, text);
  return [field("Body", box), schemas.fields(schema)].flat();
}

function requestOf(method, template, parameters, values) {
  const given = (place) =>
    parameters.filter((one) => one.in === place && values.get(one.name)).map(({ name }) => [name, values.get(name)]);
  const escaped = (name) => values.get(name).split("/").map(encodeURIComponent).join("/");
  const url = new URL(`.${template.replace(/\{(\w+)\}/g, (_, name) => escaped(name))}`, location.href);
  url.search = new URLSearchParams(given("query"));
  const [headers, body, key] = [new Headers(given("header")), values.get("$body"), $("key").value.trim()];
  if (key) headers.set("Authorization", `Bearer ${key}`);
  if (typeof body === "string") headers.set("Content-Type", "application/json");
  return new Request(url, { method: method.toUpperCase(), headers, body });
}

/** A stream is shown as it comes. */
async function show(response, output) {
  const type = response.headers.get("Content-Type") ?? "";
  output.textContent = `${response.status} ${response.statusText}\n\n`;
  if (!type) return;
  if (type.includes("json")) return output.append(JSON.stringify(await response.json(), null, 2).slice(0, MOST_SHOWN));
  if (!type.startsWith("text/")) return output.append(`${(await response.blob()).size} bytes of ${type}`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk; output.textContent.length < MOST_SHOWN && !(chunk = await reader.read()).done;)
    output.append(chunk.value);
}

function form(method, path, { parameters: all = [], requestBody }) {
  const parameters = all.filter((one) => !isCredential(one));
  const output = el("pre", { class: "raw", role: "status", tabindex: 0 });
  const stop = el("button", { type: "button", hidden: "" }, "Stop");
  const buttons = el("div", { class: "actions" }, el("button", { class: "primary" }, "Send"), stop);
  const node = el("form", {}, parameters.map(parameterField), requestBody && bodyField(requestBody), buttons, output);
  onSubmit(node, async () => {
    if (!stop.hidden) return;
    const sending = new AbortController();
    [stop.onclick, stop.hidden, output.textContent] = [() => sending.abort(), false, "Sending…"];
    try {
      await show(
        await fetch(requestOf(method, path, parameters, new FormData(node)), { signal: sending.signal }),
        output,
      );
    } catch (error) {
      output.append(sending.signal.aborted ? "\nStopped." : `\n${error.message}`);
    }
    sending.abort();
    stop.hidden = true;
  });
  return node;
}

function response([status, { description, content = {} }]) {
  const fields = Object.values(content).flatMap(({ schema = {} }) => schemas.fields(schema));
  return [el("h4", {}, `${status} `, el("small", {}, [description, ...Object.keys(content)].join(" · "))), ...fields];
}

function route({ method, path, operation }) {
  const summary = el("summary", {}, el("b", { class: method }, method.toUpperCase()), " ", el("code", {}, path));
  const responses = Object.entries(operation.responses).flatMap(response);
  const about = prose((operation.description ?? "").replace(/(?<!\n)\n(?!\n)/g, " "));
  return el(
    "details",
    { class: "route" },
    summary,
    about,
    form(method, path, operation),
    el("h3", {}, "Responses"),
    responses,
  );
}

const routes = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ method, path, operation })),
);
for (const [tag, group] of Map.groupBy(routes, ({ operation }) => operation.tags?.[0] ?? "Other")) {
  $("routes").append(el("h2", {}, tag), ...group.map(route));
}
