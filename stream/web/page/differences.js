// How a card's group differs from its baseline. The verdicts come with the results.

const UNDECIDED = "Undecided means that the data cannot yet tell which way it differs.";

const signed = (difference) => `${difference.value > 0 ? "+" : ""}${figure(difference.value, difference)}`;
const verdictWord = ({ verdict }) => el(verdict === "undecided" ? "span.soft" : "b", verdict);

/** The parts of a paragraph that names the baseline, and says what the differences from it come to. */
function differenceWords({ compared, estimates }, isOneNumber) {
  if (!compared) return [];
  if (compared.is_baseline) return [el("b", "This group is the baseline"), ` (${compared.baseline}) from which differences are taken.`];
  const found = estimates.filter(([, , difference]) => difference);
  if (!found.length) return [`There is nothing to compare with its baseline, ${compared.baseline}.`];
  const named = (verdict) => part(found.filter(([, , own]) => own.verdict === verdict), 0);
  const [[, , only], open] = [found[0], named("undecided").length];
  const meaning = open > 0 && el("span.soft", ` ${UNDECIDED}`);
  if (isOneNumber) return [`Difference from ${compared.baseline}: `, only.value != null && `${signed(only)} (${interval(only)}), `, el("b", only.verdict), ".", meaning];
  const quoted = (verdict) => listed(named(verdict).map((name) => `“${name}”`), 3);
  const decided = ["higher", "lower"].filter(quoted).map((verdict) => [el("b", verdict), ` in ${quoted(verdict)}`]);
  const clauses = [...decided, ...(open ? [[`undecided in ${count(open)} of ${count(found.length)}`]] : [])];
  return [`Compared with ${compared.baseline}: `, ...clauses.flatMap((clause, i) => [i > 0 && "; ", ...clause]), ".", meaning];
}
