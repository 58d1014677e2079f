// Views describe elements with `h`, and `patch` changes only what differs, so that an update keeps
// focus, selection and scroll. Data only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = new Set(["value", "checked"]);
const SHOWN_ATTRIBUTES = new Set(["title", "aria-label"]);
const BIDI_CONTROLS = /\p{Bidi_Control}/gu;
const KEY = Symbol("key");
const DRAWN = Symbol("drawn");

class Description {
  constructor(selector, props, children) {
    Object.assign(this, { selector, props, children });
  }
}

/**
 * h("a.button", {href, onclick, key, class, vars}, ...children). The props may be left out. `vars`
 * are CSS variables. A child is text, a description, a DOM node, an array, or nothing. Giving the
 * very same description again skips its whole subtree.
 */
export function h(selector, ...rest) {
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  return new Description(selector, props, rest);
}

/** Shows characters that would reorder the text around them. */
export function plain(text) {
  return text.replace(BIDI_CONTROLS, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** A child without a key is known by its place in the source, which absent siblings do not change. */
function flatten(children, path, into) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) flatten(child, `${path}${index}.`, into);
    else if (child instanceof Description)
      into.push([`${path}${child.props.key ?? `#${index}`} ${child.selector}`, child]);
    else if (child || child === 0) into.push([`${path}${index}`, child]);
  });
  return into;
}

function setProp(element, name, value, before) {
  if (name === "key" || name === "class") return;
  if (PROPERTIES.has(name)) {
    if (element[name] !== value) element[name] = value;
  } else if (name === "vars") {
    for (const variable in { ...before, ...value }) {
      if (value?.[variable] !== before?.[variable])
        element.style.setProperty(`--${variable}`, value?.[variable] ?? "");
    }
  } else if (name.startsWith("on")) {
    element[name] = value ?? null;
  } else if (value !== before) {
    const isFlag = typeof value === "boolean" && !name.startsWith("aria-");
    if (value == null || (isFlag && !value)) element.removeAttribute(name);
    else if (SHOWN_ATTRIBUTES.has(name)) element.setAttribute(name, plain(String(value)));
    else element.setAttribute(name, isFlag ? "" : value);
  }
}

function draw(parent, existing, child) {
  if (child instanceof Node) return child;
  if (!(child instanceof Description)) {
    const text = plain(String(child));
    if (existing?.nodeType !== Node.TEXT_NODE) return document.createTextNode(text);
    if (existing.data !== text) existing.data = text;
    return existing;
  }
  const before = existing?.[DRAWN];
  if (before === child) return existing;
  const [tag, ...classes] = child.selector.split(".");
  const element = existing ?? document.createElementNS(tag === "svg" ? SVG : parent.namespaceURI, tag);
  if (!before || before.props.class !== child.props.class) {
    if (child.props.class) classes.push(child.props.class);
    if (before || classes.length > 0) element.setAttribute("class", classes.join(" "));
  }
  patchChildren(element, child.children); // First, since a select's value names one of them.
  for (const name in { ...before?.props, ...child.props })
    setProp(element, name, child.props[name], before?.props[name]);
  element[DRAWN] = child;
  return element;
}

function patchChildren(parent, children) {
  if (children.length === 0 && !parent.firstChild) return;
  const existing = new Map();
  for (let node = parent.firstChild; node; node = node.nextSibling) existing.set(node[KEY], node);
  const nodes = flatten(children, "", []).map(([key, child]) => {
    const node = draw(parent, existing.get(key), child);
    existing.delete(key);
    node[KEY] = key;
    return node;
  });
  if (parent.firstChild) {
    const wanted = new Set(nodes);
    for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  }
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** Makes the children of `parent` match. */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  if (focused === document.activeElement) return;
  // A move drops the focus. If its element is gone, the keyboard goes on from the page's content.
  (focused.isConnected ? focused : document.querySelector("main"))?.focus({ preventScroll: true });
}
