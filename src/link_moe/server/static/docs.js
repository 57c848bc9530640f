const { paths, components } = await (await fetch("openapi.json")).json();

function added(parent, tag, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

for (const [path, methods] of Object.entries(paths)) {
  for (const [method, route] of Object.entries(methods)) {
    const section = added(document.querySelector("main"), "section");
    added(section, "h2", `${method.toUpperCase()} ${path}`);
    added(section, "p", route.description);
    const body = components.schemas[route.requestBody?.content["application/json"].schema.$ref.split("/").pop()];
    const fields = Object.entries(body?.properties ?? {}).map(([name, schema]) => ({
      name, schema, required: body.required.includes(name),
    }));
    const list = added(section, "ul");
    for (const { name, required, schema } of [...(route.parameters ?? []), ...fields]) {
      const item = added(list, "li");
      added(item, "code", name);
      const usual = schema.default === undefined ? "optional" : `by default ${schema.default}`;
      item.append(` (${required ? "required" : usual}) ${schema.description ?? ""} ${schema.enum?.join(" or ") ?? ""}`);
    }
  }
}
