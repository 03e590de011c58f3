// The charts. Plotly reads tags, templates and TeX in its labels, so users' text passes `inert`.

const inert = (text) => text.replace(/[&<>%$]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const cut = (text, width) => (text.length > width ? `${text.slice(0, width - 1)}…` : text);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const METHOD_COLOURS = ["#2f6fde", "#1fa187", "#8e62d9", "#c99700", "#3aa6d0", "#7a8699"];

// A long search is shown in minutes or hours.
const lastEnd = data.bars.reduce((last, bar) => Math.max(last, bar.end), 0);
const [timeUnit, unitSeconds] =
  lastEnd > 3 * 3600 ? ["hours", 3600] : lastEnd > 300 ? ["minutes", 60] : ["seconds", 1];
const timeAxis = {
  title: { text: timeUnit },
  range: [(-0.01 * lastEnd) / unitSeconds, (1.02 * lastEnd) / unitSeconds],
};

function plot(place, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true };
  return Plotly.newPlot(
    place,
    traces,
    {
      margin: { l: 10, r: 10, t: 10, b: 10 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("faint") },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      hovermode: "closest",
      hoverlabel: { align: "left" },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      showlegend: true,
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    },
    { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "autoScale2d"]] },
  );
}

function described(candidate) {
  const lines = [`Candidate ${candidate}: ${scoreOf(candidate)}`];
  if (!data.rank[candidate]) lines.push(statusOf(candidate));
  if (data.resources[candidate] !== null) lines.push(`resources: ${data.resources[candidate]}`);
  for (const { name, labels } of data.parameters) {
    if (labels[candidate] !== null) lines.push(`${cut(name, 40)} = ${cut(labels[candidate], 40)}`);
  }
  return lines.map(inert).join("<br>");
}

// Each drawn candidate's score at `placeOf(candidate)`, or nowhere if that is null.
function scoreTraces(placeOf) {
  const most = data.resources.reduce((a, b) => Math.max(a, b ?? 0), 0);
  const isFull = (row) => (data.resources[row] ?? 0) === most;
  const dot = { size: data.drawn.length > 300 ? 5 : 7, color: colour("main"), opacity: 0.65 };
  const others = data.drawn.filter((row) => row !== data.best);
  const groups = [
    ["estimated from some splits", others.filter((row) => !data.rank[row]),
      { ...dot, color: colour("partial"), symbol: "circle-open", opacity: 1 }],
    ["with fewer resources", others.filter((row) => data.rank[row] && !isFull(row)),
      { ...dot, color: colour("partial") }],
    ["candidate", others.filter((row) => data.rank[row] && isFull(row)), dot],
    ["best", data.best === null ? [] : [data.best],
      { size: 13, color: colour("best"), symbol: "star" }],
  ];
  return groups.flatMap(([name, members, marker]) => {
    const rows = members.filter((row) => placeOf(row) !== null);
    const [x, y] = [rows.map(placeOf), rows.map((row) => data.mean[row])];
    const hover = { hovertext: rows.map(described), hoverinfo: "text" };
    return rows.length ? [{ type: "scatter", mode: "markers", name, x, y, marker, ...hover }] : [];
  });
}

const scoreAxis = () => ({ range: [...data.range], exponentformat: "e" });

function progressChart(place) {
  const when = (row) => (data.ended[row] ?? 0) / unitSeconds;
  const scores = data.leaders.map((row) => data.mean[row]);
  const line = {
    type: "scatter",
    mode: "lines",
    name: "best so far",
    x: [...data.leaders.map(when), lastEnd / unitSeconds],
    y: [...scores, scores.at(-1)],
    line: { shape: "hv", color: colour("best"), width: 2 },
    hoverinfo: "skip",
  };
  const yaxis = { ...scoreAxis(), title: { text: inert(cut(data.metric, 30)), standoff: 10 } };
  return plot(place, [...scoreTraces(when), line], { height: 280, xaxis: timeAxis, yaxis });
}

function parameterChart(place, { values, labels, levels, decades }) {
  let placeOf = (row) => values[row];
  let xaxis = { type: "linear", nticks: 6, exponentformat: "e", minorloglabels: "complete" };
  if (levels) {
    // The golden ratio spreads a level's dots evenly, and the same way each time.
    const jitter = (row) => 0.3 * (((row * 0.618034) % 1) - 0.5);
    placeOf = (row) => (levels.includes(labels[row]) ? levels.indexOf(labels[row]) + jitter(row) : null);
    xaxis = {
      tickvals: levels.map((_, at) => at),
      ticktext: levels.map((level) => inert(cut(level, 18))),
      range: [-0.5, levels.length - 0.5],
    };
  } else if (decades) {
    Object.assign(xaxis, { type: "log", dtick: decades < 2 ? "D2" : Math.ceil(decades / 5) });
  }
  return plot(place, scoreTraces(placeOf), { height: 200, showlegend: false, xaxis, yaxis: scoreAxis() });
}

// Rows of horizontal bars, thinner when there are many.
function lanes(names) {
  return {
    height: 105 + names.length * (names.length > 16 ? 16 : 30),
    yaxis: {
      tickvals: names.map((_, at) => at),
      ticktext: names.map((name) => `${inert(name)} `),
      range: [names.length - 0.5, -0.5],
      showgrid: false,
      fixedrange: true,
    },
  };
}

function timelineChart(place) {
  const workers = [...new Set(data.bars.map((bar) => bar.worker))].sort((a, b) => a - b);
  const kinds = [...new Set(data.bars.map((bar) => bar.kind))];
  kinds.sort((a, b) => (a === "no score") - (b === "no score")); // failures are drawn on top
  const traces = kinds.map((kind, at) => {
    const bars = data.bars.filter((bar) => bar.kind === kind);
    const color = kind === "no score" ? colour("bad") : METHOD_COLOURS[at % METHOD_COLOURS.length];
    // An outline parts wide bars from their neighbours, and keeps narrow ones visible.
    const outlines = bars.map(({ start, end }) => (end - start > lastEnd / 200 ? colour("card") : color));
    return {
      type: "bar",
      orientation: "h",
      name: inert(kind),
      y: bars.map((bar) => workers.indexOf(bar.worker)),
      base: bars.map((bar) => bar.start / unitSeconds),
      x: bars.map((bar) => (bar.end - bar.start) / unitSeconds),
      width: 0.7,
      marker: { color, line: { color: outlines, width: 0.5 } },
      hoverinfo: "text",
      hovertext: bars.map(({ candidate, split, n_fits, start, end }) => {
        const what = n_fits > 1 ? `${n_fits} fits` : `Candidate ${candidate}, split ${split}`;
        return `${what}: ${duration(end - start)}`;
      }),
    };
  });
  const names = workers.map((worker) => (worker < 0 ? "caller" : `worker ${worker}`));
  return plot(place, traces, { ...lanes(names), barmode: "overlay", xaxis: timeAxis });
}

function memoryChart(place) {
  const [unit, bytes] = data.memory.some((peak) => peak.private + peak.shared > 2e9) ? ["GB", 1e9] : ["MB", 1e6];
  const traces = [["private", METHOD_COLOURS[0]], ["shared", METHOD_COLOURS[1]]].map(([name, color]) => ({
    type: "bar",
    orientation: "h",
    name,
    y: data.memory.map((_, at) => at),
    x: data.memory.map((peak) => (peak[name] ?? 0) / bytes),
    width: 0.7,
    marker: { color },
    hovertemplate: `%{x:,.1f} ${unit}`,
  }));
  const names = data.memory.map((peak) => peak.name);
  return plot(place, traces, { ...lanes(names), barmode: "stack", xaxis: { title: { text: unit } } });
}

function errorsChart(place) {
  const [x, y] = data.errors;
  const ends = [Math.min(...x), Math.max(...x)];
  const marker = { size: 5, color: colour("main"), opacity: 0.5 };
  const traces = [
    { type: "scatter", mode: "markers", x, y, marker, hovertemplate: "true %{x}, predicted %{y}<extra></extra>" },
    { type: "scatter", mode: "lines", x: ends, y: ends, line: { color: colour("best"), width: 1 }, hoverinfo: "skip" },
  ];
  const [xaxis, yaxis] = ["true", "predicted"].map((text) => ({ title: { text, standoff: 10 } }));
  return plot(place, traces, { height: 340, showlegend: false, xaxis, yaxis });
}

async function showCharts() {
  const charts = [
    [document.getElementById("errors"), errorsChart],
    [document.getElementById("progress"), progressChart],
    ...[...document.querySelectorAll(".parameter")].map((place) => [place, parameterChart, data.parameters[place.dataset.at]]),
    [document.getElementById("timeline"), timelineChart],
    [document.getElementById("memory"), memoryChart],
  ];
  for (const [place, chart, parameter] of charts.filter(([place]) => place)) {
    await new Promise((resume) => setTimeout(resume)); // the page answers between charts
    await chart(place, parameter);
  }
  document.body.dataset.drawn = "true";
}

showCharts();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showCharts);
