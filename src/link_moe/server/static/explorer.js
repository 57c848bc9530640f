// The address holds the whole view. Ids reach the page only as text.
const $ = (selector) => document.querySelector(selector);
const USUAL_TOP = 10, MOST_ROWS = 1000;
const shown = {}; // for each section, the request that it shows
let drawing, typing;

function element(tag, text, facts = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, facts);
}

function address(values) {
  return `?${new URLSearchParams(Object.entries(values).filter(([, value]) => value != null))}`;
}

function view() {
  return Object.fromEntries(new URLSearchParams(location.search));
}

async function ask(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {} }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 401) {
    $("#token").hidden = false;
    $("#secret").focus();
    throw new Error(token ? "That token is wrong." : "A token is needed.");
  }
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? `The server failed (${response.status}).`);
  return response;
}

// Fills a section from a request, unless it shows that one already. An answer that a later request overtook is dropped.
async function fill(name, path, title, draw) {
  const section = $(`#${name}`), status = section.querySelector(".status");
  section.hidden = !path;
  if (shown[name] === path) return;
  shown[name] = path;
  if (!path) return;
  section.querySelector("h1, h2").replaceChildren(...title);
  section.querySelector("ul, ol").replaceChildren();
  section.querySelectorAll("figure, .actions").forEach((part) => (part.hidden = true));
  Object.assign(status, { className: "status", textContent: "Loading…" });
  try {
    const answer = await (await ask(path)).json();
    if (shown[name] === path) status.textContent = draw(answer, section.querySelector("ul, ol"));
  } catch (error) {
    if (shown[name] !== path) return;
    shown[name] = undefined;
    const again = element("button", "Try again", { onclick: render });
    Object.assign(status, { className: "status failed", textContent: `${error.message} ` }).append(again);
  }
}

function row(href, name, figure, note) {
  const link = element("a", "", { href });
  link.append(element("bdi", name), figure, ...(note ? [element("small", note)] : []));
  const item = element("li", "");
  item.append(link);
  return item;
}

function drawNodes({ nodes }, list) {
  for (const { id, links, side } of nodes) {
    const facts = element("span", `${side ? `${side}, ` : ""}${links.toLocaleString("en")} link${links === 1 ? "" : "s"}`);
    list.append(row(address({ node: id, side: side === "target" ? side : null }), id, facts));
  }
  return nodes.length ? "" : "No node has that in its id.";
}

function drawLinks({ links }, list) {
  const { node, side, top = USUAL_TOP } = view();
  for (const link of links) {
    const graph = Object.keys(link)[3] === "rank" || "relation" in link ? "" : ` in graph ${Object.values(link)[3]}`;
    const [source, target] = [link.source + graph, link.target + graph];
    const other = source === node && side !== "target" ? target : source;
    const chance = link.probability < 0.001 ? "below 0.1%" : `${(100 * link.probability).toFixed(1)}%`;
    const shared = link.num_shared_neighbours;
    const note = link.relation ?? (shared ? `${shared} shared neighbour${shared === 1 ? "" : "s"}` : link.distance ? `${link.distance} links apart` : "no path");
    list.append(row(address({ node, side, top: view().top, source, target, relation: link.relation }), other, element("b", chance), note));
  }
  $("#links .actions").hidden = !links.length;
  $("#more").hidden = links.length < top || top >= MOST_ROWS;
  markChosen();
  return links.length ? "" : "There is no link left to propose for this node.";
}

function markChosen() {
  for (const link of document.querySelectorAll("#links .rows a")) {
    if (link.search === location.search) link.setAttribute("aria-current", "true");
    else link.removeAttribute("aria-current");
  }
  const now = view();
  $("#more").href = address({ ...now, top: Math.min(3 * (now.top ?? USUAL_TOP), MOST_ROWS) });
}

function drawEvidence(found, list) {
  list.append(...found.sentences.map((sentence) => element("li", sentence)));
  $("#evidence figure").hidden = false;
  const steps = (found.paths[0]?.length ?? 3) - 1, columns = new Map(), nodes = new Map(), edges = new Map();
  const node = (column, label) => {
    const key = `${column} ${label}`;
    if (!nodes.has(key)) {
      nodes.set(key, { data: { id: `n${nodes.size}`, label }, classes: column === 0 || column === steps ? "end" : "" });
      columns.set(column, [...(columns.get(column) ?? []), nodes.get(key)]);
    }
    return nodes.get(key).data;
  };
  const joins = (link, a, b) => (link.source === a && link.target === b) || (link.source === b && link.target === a);
  const edge = (from, to) => edges.set(`${from.id} ${to.id}`, {
    data: { source: from.id, target: to.id, ends: [from.label, to.label] },
    classes: found.links.some((link) => joins(link, from.label, to.label)) ? "named" : "",
  });
  const [first, last] = [node(0, found.source), node(steps, found.target)];
  for (const path of found.paths) path.slice(1).forEach((label, step) => edge(node(step, path[step]), node(step + 1, label)));
  for (const link of found.links.filter((each) => ![...edges.values()].some(({ data }) => joins(each, ...data.ends)))) {
    const [end, column] = [link.source, link.target].includes(found.source) ? [first, -0.5] : [last, steps + 0.5];
    const other = link.source === end.label ? link.target : link.source;
    edge(end, other === found.target ? last : node(column, other));
  }
  const width = Math.min($("#drawing").clientWidth - 90, 520), rows = Math.max(...[...columns.values()].map((each) => each.length));
  for (const [column, members] of columns) {
    members.forEach((each, place) => (each.position = { x: (column * width) / steps, y: 42 * (place - (members.length - 1) / 2) }));
  }
  drawing?.destroy();
  drawing = cytoscape({
    container: $("#drawing"),
    elements: [...nodes.values(), ...edges.values(), { data: { source: first.id, target: last.id }, classes: "proposed" }],
    layout: { name: "preset", padding: 14 },
    maxZoom: 1.15,
    userZoomingEnabled: false,
    userPanningEnabled: false,
    style: [
      { selector: "node", style: { label: "data(label)", width: 13, height: 13, "background-color": "#5b6478", "font-size": 13, color: "#1e2433", "text-wrap": "ellipsis", "text-max-width": 150, "text-margin-y": -2, "text-outline-width": 3, "text-outline-color": "white" } },
      { selector: ".end", style: { width: 22, height: 22, "background-color": "#4338ca", "font-weight": "bold" } },
      { selector: "edge", style: { width: 1.5, "line-color": "#c9cedb", "curve-style": "straight" } },
      { selector: ".named", style: { width: 4, "line-color": "#0d9488" } },
      { selector: ".proposed", style: { width: 2.5, "line-color": "#4338ca", "line-style": "dashed", "curve-style": "unbundled-bezier", "control-point-distances": 46 * rows + 30 } },
    ],
  });
  return "";
}

function render() {
  const { q = "", node, side, top, source, target, relation } = view(), isNode = node !== undefined;
  if (document.activeElement !== $("#query")) $("#query").value = q;
  document.title = isNode ? `${node} · link-moe` : "link-moe";
  fill("nodes", !isNode && `nodes${address({ q, top: 20 })}`, [q ? "Matching nodes" : "The nodes with the most links"], drawNodes);
  fill("links", isNode && `recommend${address({ node, side, top })}`, ["Proposed links of ", element("bdi", node)], drawLinks);
  const pair = [element("bdi", source), " and ", element("bdi", target)];
  fill("evidence", source !== undefined && `explain${address({ source, target, relation })}`, pair, drawEvidence);
  markChosen();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("main a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  render();
  if (link.closest("#nodes")) $("#links-title").focus();
  else if (link.closest(".rows")) $("#evidence").scrollIntoView({ block: "nearest" });
});

document.addEventListener("keydown", (event) => {
  const stops = [$("#query"), ...document.querySelectorAll("section:not([hidden]) .rows a")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && (stops.includes(event.target) || event.target === $("#links-title"))) {
    event.preventDefault();
    stops[Math.max(stops.indexOf(event.target), 0) + step]?.focus();
  }
});

function search() {
  history["q" in view() ? "replaceState" : "pushState"](null, "", address({ q: $("#query").value }));
  render();
}

$("#query").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, 120);
});

$("#search").addEventListener("submit", async (event) => {
  event.preventDefault();
  clearTimeout(typing);
  search();
  const found = await ask(`nodes${address({ q: $("#query").value, top: 1 })}`).then((answer) => answer.json(), () => ({ nodes: [] }));
  for (const { id, side } of found.nodes) {
    history.pushState(null, "", address({ node: id, side: side === "target" ? side : null }));
    render();
    $("#links-title").focus();
  }
});

$("#token").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#secret").value.replace(/[^ -~]/g, ""));
  $("#token").hidden = true;
  render();
});

$("#download").addEventListener("click", async () => {
  try {
    const href = URL.createObjectURL(await (await ask(`${shown.links}&format=csv`)).blob());
    element("a", "", { href, download: "links.csv" }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    Object.assign($("#links .status"), { className: "status failed", textContent: error.message });
  }
});

addEventListener("popstate", render);
addEventListener("resize", () => drawing?.resize().fit(undefined, 14));
render();
