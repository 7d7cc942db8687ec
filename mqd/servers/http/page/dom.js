// Builds and updates elements. Strings only ever become text nodes, so mail cannot inject markup.

export const byId = (id) => document.getElementById(id);

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = ["onclick", "onkeydown", "onpointermove", "onpointerleave"];

const isAbsent = (value) => value === null || value === undefined || value === false;
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function toNodes(children) {
  const present = children.flat(Infinity).filter((child) => !isAbsent(child) && child !== "");
  return present.map((child) => (child instanceof Node ? child : new Text(child)));
}

/** `name` is a tag and its classes, as in "p.quiet". */
export function el(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [attribute, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(attribute)) element[attribute] = value;
    else if (!isAbsent(value)) element.setAttribute(attribute, value);
  }
  element.append(...toNodes(children));
  return element;
}

/**
 * Makes `parent` hold `children`, changing only what differs, so that a poll leaves focus and selection
 * alone. Nodes are matched by tag and `data-key`.
 */
export function render(parent, ...children) {
  const unmatched = Map.groupBy([...parent.childNodes], keyOf);
  const pairs = toNodes(children).map((wanted) => [unmatched.get(keyOf(wanted))?.shift(), wanted]);
  for (const stale of [...unmatched.values()].flat()) stale.remove();
  let next = parent.firstChild;
  for (const [present, wanted] of pairs) {
    if (present) update(present, wanted);
    if (present && present === next) next = next.nextSibling;
    else parent.insertBefore(present ?? wanted, next);
  }
}

function update(present, wanted) {
  if (present instanceof Text) {
    if (present.data !== wanted.data) present.data = wanted.data;
    return;
  }
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  for (const handler of HANDLERS) present[handler] = wanted[handler];
  render(present, ...wanted.childNodes);
}

const TONES = {
  good: ["up", "sent", "taken"],
  busy: ["queued", "sending", "scheduled", "connecting"],
  warn: ["paused", "deferred", "unknown"],
  bad: ["down", "gone", "failed", "bounced", "expired", "refused", "buried"],
};

export function badge(state) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(state)) ?? "plain";
  return el(`span.badge.${tone}`, {}, state);
}
