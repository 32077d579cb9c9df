// A fit's constraints: their verdicts, and when each method rested on them.

const VERDICTS = { binding: "b", undecided: "span.warn", slack: "span.soft" };
const VERDICT_MEANINGS = "Binding: the data clearly push against it. Slack: the estimate is clearly inside it. Undecided: the data cannot yet tell which.";

/** A bar along the stream, with a cell for each flag. */
function strip(flags, fillColour, label) {
  const runs = [...flags.matchAll(/(.)\1*/g)].map(({ 0: run, index }) => {
    const [from, to] = [index, index + run.length].map((at) => ((100 * at) / flags.length).toFixed(1));
    return `var(--${run[0] === "1" ? fillColour : "page"}) ${from}% ${to}%`;
  });
  const style = `background: linear-gradient(to right, ${runs.join(", ")})`;
  return withAttributes(el("span.strip"), { style, role: "img", "aria-label": label, title: label, "data-flags": flags });
}

/** What binds comes first. A fit with no intervals has no verdicts, so there what is active does. */
function fillConstraints(box, methods, track, hasVerdicts) {
  const { constraints } = methods[0];
  const running = (m) => track.changes[m].map((_, i) => i).filter((i) => track.changes[m][i] >= 0);
  const points = methods.map((_, m) => running(m));
  const rank = (row) => 2 * Object.keys(VERDICTS).indexOf(constraints[row].verdict) - constraints[row].active;
  const rows = constraints.map((_, row) => row).sort((a, b) => rank(a) - rank(b) || constraints[b].multiplier - constraints[a].multiplier);

  // A method may leave and return between two points, which only its count of changes shows.
  const changed = ({ convergence }, m) => {
    const counts = points[m].map((i) => track.changes[m][i]);
    const flags = counts.map((n, i) => Number(n > (track.spans ? 0 : (counts[i - 1] ?? 0)))).join("");
    const words = plural(convergence.active_set_changes, "change");
    return el("span.changes", strip(flags || "0", "soft", words), el("small.soft", words));
  };
  const rested = (row) => ({ method, constraints: own }, m) => {
    const now = own[row].active ? "active" : "free";
    return points[m].length < 3 ? now : strip(points[m].map((i) => track.active[m][row][i]).join(""), method, `${method}: now ${now}`);
  };
  const headings = ["Constraint", hasVerdicts ? "verdict" : "", hasVerdicts ? "multiplier" : "", ...part(methods, "method")];
  fillTable(box, headings, [null, ...rows], (row) => {
    if (row == null) return [el("span.soft", "any change of the active set"), "", "", ...methods.map(changed)];
    const { name, verdict, multiplier } = constraints[row];
    return [name, hasVerdicts && el(VERDICTS[verdict], verdict), multiplier ? digits(multiplier, 3) : "", ...methods.map(rested(row))];
  });
}
