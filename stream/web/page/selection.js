// What is shown is chosen in the URL's fragment, so that a link or a reload shows the same.

const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The fragment with these changes. A key that is null goes. */
function fragment(changes) {
  const pairs = Object.entries({ ...chosen(), card: null, ...changes }).filter(([, value]) => value != null);
  return `#${new URLSearchParams(pairs)}`;
}

const choose = (changes) => (location.hash = fragment(changes));
const link = (text, changes) => withAttributes(el("a", text), { href: fragment(changes) });

/** With the usual one in place of what is not chosen, or no longer there. */
function resolve(asked, { groups, windows, usual, outline }) {
  const names = outline.estimators.map((about) => about.name);
  const operator = names.includes(asked.operator) ? asked.operator : names[0];
  return {
    group: groups.some(([label]) => label === asked.group) ? asked.group : usual.group,
    window: windows.some((span) => span.start === asked.window) ? asked.window : usual.window,
    operator,
    estimate: asked.estimate ?? new Map(usual.estimates).get(operator) ?? "",
  };
}
