// How a card's group differs from its baseline. The verdicts come with the results.

const UNDECIDED = "Undecided means that the data cannot yet tell which way it differs.";
const MOST_LETTERS = 50; // Of the names with one verdict. Any more are only counted.

const signed = (difference) => `${difference.value > 0 ? "+" : ""}${figure(difference.value, difference)}`;
const verdictWord = ({ verdict }) => el(verdict === "undecided" ? "span.soft" : "b", verdict);

/** The parts of a paragraph that names the baseline, and says what the differences from it come to. */
function differenceWords({ compared, estimates, status }, isOneNumber) {
  if (!compared) return [];
  if (compared.is_baseline) return [el("b", "This group is the baseline"), ` (${compared.baseline}) from which differences are taken.`];
  const found = estimates.filter(([, , difference]) => difference);
  if (!found.length) return [`Nothing here can be compared with its baseline, ${compared.baseline}.`];
  if (status === "no_intervals") return [`With no intervals, its differences from ${compared.baseline} have no verdicts.`];
  const named = (verdict) => part(found.filter(([, , own]) => own.verdict === verdict), 0);
  const [[, , only], open] = [found[0], named("undecided").length];
  const meaning = open > 0 && el("span.soft", ` ${UNDECIDED}`);
  if (isOneNumber) return [`Difference from ${compared.baseline}: `, only.value != null && `${signed(only)} (${interval(only)}), `, el("b", only.verdict), ".", meaning];
  const some = (names) => (names.join().length > MOST_LETTERS ? count(names.length) : names.map((name) => `'${name}'`).join(", "));
  const decided = ["higher", "lower"].filter((verdict) => named(verdict).length).map((verdict) => [el("b", verdict), ` in ${some(named(verdict))}`]);
  const clauses = [...decided, ...(open ? [[`undecided in ${decided.length ? "the other" : "all"} ${count(open)}`]] : [])];
  return [`Compared with ${compared.baseline}: `, ...clauses.flatMap((clause, i) => [i > 0 && "; ", ...clause]), ".", meaning];
}
