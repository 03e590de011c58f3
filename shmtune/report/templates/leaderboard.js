// The sortable table. Users' text enters the page through textContent and title alone.

const FIRST_ROWS = 10;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function figures(value, digits) {
  if (value === null) return "";
  return Math.abs(value) >= 10 ** digits && Math.abs(value) < 1e12
    ? value.toFixed(0)
    : value.toPrecision(digits);
}

function duration(seconds) {
  if (seconds === null) return "";
  return seconds < 0.9995 ? `${figures(seconds * 1000, 3)} ms` : `${figures(seconds, 3)} s`;
}

function scoreOf(candidate) {
  const text = figures(data.mean[candidate], 5);
  return text && !data.rank[candidate] ? `≈ ${text}` : text;
}

function statusOf(candidate) {
  const status = data.status[candidate];
  const isPartial = status !== "ok" && data.nScored[candidate];
  return isPartial ? `${status}, ${data.nScored[candidate]}/${data.nSplits}` : status;
}

// One dot for each split and a bar at their mean, on the scale that the rows shown have in common.
function spreadOf(candidate, [low, high]) {
  const scores = data.spread[candidate];
  const strip = element("div", {
    className: "spread",
    title: scores.map((score) => figures(score, 5)).join(", "),
  });
  const mark = (tag, score) => {
    const share = high > low ? (score - low) / (high - low) : 0.5;
    if (share >= 0 && share <= 1) strip.append(element(tag, { style: `left:${100 * share}%` }));
  };
  scores.forEach((score) => mark("i", score));
  if (scores.some((score) => score < low)) strip.append(element("span", {}, "‹"));
  if (data.rank[candidate] && data.mean[candidate] !== null) mark("b", data.mean[candidate]);
  return strip;
}

// Leaves out rows, a quarter at most, so bad that the others' dots would lie on one spot.
function spreadScale(rows) {
  const means = rows.map((row) => data.mean[row]).filter((mean) => mean !== null).sort((a, b) => a - b);
  const [high, quartile] = [means.at(-1), means[Math.ceil((means.length - 1) / 4)]];
  const fence = quartile < high ? high - 5 * (high - quartile) : -Infinity;
  const scores = rows.filter((row) => data.mean[row] >= fence).flatMap((row) => data.spread[row]);
  return [
    scores.reduce((a, b) => Math.min(a, b), Infinity),
    scores.reduce((a, b) => Math.max(a, b), -Infinity),
  ];
}

function leaderboardColumns() {
  const numeric = (name, values, text, sign = 1) =>
    values.some((value) => value !== null)
      ? [{ name, sign, key: (row) => values[row], cell: (row) => text(values[row]) }]
      : [];
  const whole = (value) => (value === null ? "" : Math.round(value).toLocaleString("en"));
  const score = (value) => figures(value, 5);
  const width = (row) => Math.max(...data.spread[row]) - Math.min(...data.spread[row]);
  return [
    { name: "Rank", key: (row) => data.rank[row] || null, cell: (row) => `${data.rank[row] || ""}` },
    { name: "Candidate", key: (row) => row, cell: (row) => `${row}` },
    ...numeric("Resources", data.resources, whole, -1),
    ...numeric(data.metric, data.mean, score, -1).map((column) => ({ ...column, cell: scoreOf })),
    ...(data.nSplits > 1 ? numeric("±", data.std, (value) => figures(value, 2)) : []),
    ...(data.nSplits > 1 && data.drawn.length
      ? [{ name: "Splits", left: true, key: (row) => (data.nScored[row] ? width(row) : null), cell: spreadOf }]
      : []),
    ...data.others.flatMap(({ name, values }) => numeric(name, values, score, -1)),
    ...(data.status.some((status) => status !== "ok")
      ? [{ name: "Status", left: true, key: statusOf, cell: statusOf }]
      : []),
    ...numeric("Fit time", data.seconds, duration),
    ...numeric("Rounds", data.rounds, whole),
    ...data.parameters.map(({ name, values, labels, isNumeric }) => ({
      name,
      left: !isNumeric,
      key: (row) => values[row] ?? labels[row],
      cell: (row) => labels[row] ?? "",
    })),
  ];
}

// Numbers come before text, and empty cells last in either direction.
function compare(a, b, sign) {
  if (a === null || b === null) return (a === null) - (b === null);
  if (typeof a !== typeof b) return typeof a === "number" ? -sign : sign;
  return sign * (a < b ? -1 : Number(a > b));
}

function showLeaderboard(table) {
  const columns = leaderboardColumns();
  const more = document.getElementById("more");
  let [sorted, sign, nShown] = [columns[0], 1, FIRST_ROWS];

  function row(candidate, scale) {
    const cells = columns.map((column) => {
      const content = column.cell(candidate, scale);
      const title = typeof content === "string" && content.length > 24 ? content : "";
      return element("td", { className: column.left ? "left" : "", title }, content);
    });
    const kind = data.rank[candidate] ? "" : "partial";
    return element("tr", { className: candidate === data.best ? "best" : kind }, ...cells);
  }

  function draw() {
    const keys = data.order.map((_, candidate) => sorted.key(candidate));
    const rows = [...data.order].sort((a, b) => compare(keys[a], keys[b], sign)).slice(0, nShown);
    const scale = spreadScale(rows);
    table.tBodies[0].replaceChildren(...rows.map((candidate) => row(candidate, scale)));
    headings.forEach((heading, at) => {
      heading.ariaSort = columns[at] === sorted ? (sign > 0 ? "ascending" : "descending") : null;
    });
    const [some, all] = [rows, data.order].map((list) => list.length.toLocaleString("en"));
    document.getElementById("shown").textContent = `${some} of ${all} candidates`;
    more.hidden = rows.length === data.order.length;
  }

  const headings = columns.map((column) => {
    const onclick = () => {
      [sorted, sign] = [column, column === sorted ? -sign : (column.sign ?? 1)];
      draw();
    };
    const properties = { className: column.left ? "left" : "", title: column.name };
    return element("th", properties, element("button", { onclick }, column.name));
  });
  more.onclick = () => {
    nShown += Math.min(4 * nShown, 1000);
    draw();
  };
  table.tHead.append(element("tr", {}, ...headings));
  draw();
}

if (data.order.length) showLeaderboard(document.getElementById("leaderboard"));
