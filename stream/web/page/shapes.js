// Cards whose estimates make one picture: bars, a curve or a grid.

const MOST_BARS = 25;

class ShapeCard extends Card {
  constructor(...parts) {
    super(...parts);
    [this.remark, this.chart, this.table] = [el("p"), chartBox("The estimates", ".tall"), scrollBox("estimates", "All the numbers")];
    this.body.append(this.remark, this.chart, this.difference, el("details", el("summary.soft", "All the numbers"), this.table), this.predictions, this.race.element);
  }

  draw() {
    const { names, estimates, entry } = this;
    const { shape, fields } = this.about;
    this.fillEstimates(this.table);
    if (shape === "density") {
      fill(this.remark, el("span.soft", "This is a cosine series, which is smoother than the true density. The band is for that series, so a sharp peak may lie outside it."));
      return curveChart(this.chart, names.map(Number), estimates, fields[0], "density");
    }
    if (shape === "distribution") {
      const first = names.findIndex((name) => name.startsWith("<= "));
      fill(this.remark, ...estimates.slice(0, first).map((e, i) => el("span.quantile", `${names[i]} `, el("b", valueWords(e)), !e.beyond && ` (${interval(e)})`)), first > 0 && el("small.soft.quantiles", `${names[first - 1]} is the value that ${names[first - 1].slice(1)}% are at or below.`));
      return curveChart(this.chart, names.slice(first).map((name) => name.slice(3)), estimates.slice(first), fields[0], "share up to it");
    }
    const rows = names.map((_, row) => row);
    const [{ detection_limit: limit, nonzero, convergence }] = entry.methods;
    const remarks = [
      rows.length > MOST_BARS && shape !== "weights" && `The ${MOST_BARS} largest of ${count(entry.size)}.`,
      shape === "weights" && `The largest of ${count(nonzero)} weights that are not 0. The loss is ${digits(convergence.loss, 4)}.`,
      estimates.some((e) => e.value < 0 && e.projected != null) && "Noise can put a share's estimate (dot) below 0. The bars are projected: the nearest shares that are valid together.",
      limit && `A term with a share under about ${digits(limit, 2)} may be missed.`,
    ];
    fill(this.remark, el("span.soft", remarks.filter(Boolean).join(" ")));
    const size = (row) => (shape === "weights" ? Math.abs(estimates[row].value) : estimates[row].value);
    if (rows.length > MOST_BARS || shape === "weights") rows.sort((a, b) => size(b) - size(a));
    rows.splice(MOST_BARS);
    this.chart.hidden = !rows.length;
    if (rows.length) barChart(this.chart, rows.map((row) => names[row]), rows.map((row) => estimates[row]), shape === "weights" ? "weight" : "share");
  }
}

/** A grid with a column for each answer to the last question, and a row for each set of the others. */
class CrossCard extends ShapeCard {
  constructor(...parts) {
    super(...parts);
    this.chart.replaceWith((this.grid = scrollBox("grid", "The cross table", { searchable: false })));
  }

  draw() {
    this.fillEstimates(this.table);
    const [given, last] = [this.about.answers.slice(0, -1), this.about.answers.at(-1)];
    const found = new Map(this.entry.estimates.map(([name, ...rest]) => [name, rest]));
    const rates = (row) => last.map((answer) => found.get(`${answer} | ${row}`) ?? [{}]);
    const all = given.reduce((rows, answers) => rows.flatMap((row) => answers.map((answer) => `${row}, ${answer}`)));
    const rows = all.filter((row) => rates(row).some(([rate]) => rate.value != null));
    const cell = ([rate, difference]) => {
      const verdict = difference && difference.verdict !== "undecided" && el("small.whole", " ", verdictWord(difference), " than baseline");
      return withAttributes(el("span.rate", el("b", valueWords(rate)), " ", el("small.whole", interval(rate)), verdict), { style: `--rate: ${(rate.value ?? 0).toFixed(2)}` });
    };
    fillTable(this.grid, ["Among those with", ...last], rows, (row) => [row, ...rates(row).map(cell)]);
    const empty = all.length - rows.length;
    const leftOut = empty > 0 && ` Left out: ${plural(empty, "row")} that may be empty.`;
    fill(this.remark, el("span.soft", "Each row's shares add up to 1, and have their 95% intervals.", leftOut));
  }
}
