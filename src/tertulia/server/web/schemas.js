// Reading the JSON Schemas of an OpenAPI document.

import { el } from "./dom.js";
import { prose } from "./markdown.js";

const DEEPEST = 3;
const BLANKS = { string: "", integer: 0, number: 0, boolean: true };

export class Schemas {
  constructor(api) {
    this.named = api.components?.schemas ?? {};
  }

  #resolved(schema) {
    return schema.$ref ? { ...this.named[schema.$ref.split("/").pop()], ...schema } : schema;
  }

  typeOf(given) {
    const schema = this.#resolved(given);
    const choices = schema.enum ?? (schema.const !== undefined && [schema.const]);
    if (choices) return choices.map((value) => JSON.stringify(value)).join(" | ");
    if (schema.anyOf ?? schema.oneOf) return (schema.anyOf ?? schema.oneOf).map((one) => this.typeOf(one)).join(" | ");
    if (schema.type === "array") return `list of ${schema.items?.$ref ? "object" : this.typeOf(schema.items ?? {})}`;
    return schema.type ?? "any";
  }

  /** A value to start a request from, with the required fields. */
  example(given, depth = 0) {
    const schema = this.#resolved(given);
    const stated = schema.examples?.[0] ?? schema.default ?? schema.const ?? schema.enum?.[0];
    if (stated !== undefined || depth > DEEPEST) return stated;
    if (schema.anyOf ?? schema.oneOf) return this.example((schema.anyOf ?? schema.oneOf)[0], depth);
    if (schema.type === "array") return [this.example(schema.items ?? {}, depth + 1)];
    const fields = (schema.required ?? []).map((name) => [name, this.example(schema.properties[name], depth + 1)]);
    return BLANKS[schema.type] ?? Object.fromEntries(fields);
  }

  /** The fields of an object, or of the objects in a list or a union, as nested lists. */
  fields(given, depth = 0) {
    const schema = this.#resolved(given);
    if (depth > DEEPEST) return [];
    const inner = schema.anyOf ?? schema.oneOf ?? (schema.items && [schema.items]);
    if (inner) return inner.flatMap((one) => this.fields(one, depth + (schema.items ? 0.5 : 0)));
    const rows = Object.entries(schema.properties ?? {}).map(([name, field]) =>
      el(
        "li",
        {},
        el("code", {}, name),
        el("small", {}, ` ${this.typeOf(field)}${schema.required?.includes(name) ? "" : ", optional"}`),
        field.description && prose(field.description),
        this.fields(field, depth + 1),
      ),
    );
    return rows.length ? [el("ul", { class: "fields" }, rows)] : [];
  }
}
