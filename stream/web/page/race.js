// A race between settings: its leader, and how far behind the others are.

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
