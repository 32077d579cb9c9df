// How a fit predicts: a race between its settings, and the intervals around its predictions.

/** `standings` are the best candidates as [settings, loss, gap, leads], of `size` in all. */
function fillRace(box, { chosen: leader, standings, size }) {
  const cut = standings.length < size ? ` These are the best ${standings.length} of ${count(size)}.` : "";
  fill(box.remark, "This fit uses ", el("b", leader), `. Each candidate is scored on recent events, before it learns them.${cut}`);
  fillTable(box.table, ["Candidate", "loss", "behind the leader"], standings, ([settings, loss, gap, leads]) => [leads ? el("b.chosen", settings) : settings, loss, gap]);
}

function raceBox() {
  const [remark, table] = [el("p.soft"), scrollBox("race", "The race")];
  return { remark, table, element: el("div", el("h3", "The race"), remark, table) };
}

/** A reach with no `prediction` has ends that are added to any. */
function predictionWords(reaches) {
  if (!reaches.length) return [];
  const [{ level, prediction, lower, upper }] = reaches;
  const gap = (end) => `${digits(Math.abs(end), 3)} ${end < 0 ? "below" : "above"}`;
  const around = (own) => `${digits(own.lower, 3)} to ${digits(own.upper, 3)} for a prediction of ${own.prediction}`;
  const ends = prediction == null ? `from ${gap(lower)} the prediction to ${gap(upper)} it` : `within ${reaches.map(around).join("; ")}`;
  const basis = "This comes from the errors of recent predictions, and it widens after too many misses.";
  return [el("h3", "Prediction interval"), el("p", `${100 * level}% of the next targets should fall ${ends}. `, el("span.soft", basis))];
}
