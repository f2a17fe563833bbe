"use strict";

const PLOT_OPTIONS = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };

// One plot at a time, so that the answer shows at once. Hidden ones have no width yet, and wait.
async function drawPlots() {
  document.body.ariaBusy = "true";
  for (const plot of document.querySelectorAll(".plot")) {
    if (!plot.offsetWidth) continue;
    if (plot.layout) {
      Plotly.relayout(plot, { autosize: true });
      continue;
    }
    const figure = JSON.parse(plot.nextElementSibling.textContent);
    delete figure.layout.height; // the box has it, and a set height would freeze the width too
    await Plotly.newPlot(plot, figure.data, figure.layout, PLOT_OPTIONS);
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.ariaBusy = "false";
}

for (const chooser of document.querySelectorAll(".chooser select")) {
  const panes = chooser.closest(".switch").querySelectorAll(":scope > .pane");
  chooser.selectedIndex = 0; // some browsers restore the choice on a reload
  chooser.addEventListener("change", () => {
    panes.forEach((pane, index) => (pane.hidden = index !== chooser.selectedIndex));
    drawPlots();
  });
}

// Numbers sort by value and ahead of any text, such as a dash for a missing one.
function compare(first, second, direction) {
  const [a, b] = [first, second].map((text) => Number(text.split(" ± ")[0].replaceAll(",", "").trim() || NaN));
  if (isNaN(a) !== isNaN(b)) return isNaN(a) ? 1 : -1;
  return direction * (isNaN(a) ? first.localeCompare(second, "en", { numeric: true }) : a - b);
}

// Laying out thousands of rows takes seconds, so a long table shows more of them as it is scrolled.
function enliven(table) {
  const [box, body] = [table.parentElement, table.tBodies[0]];
  const search = table.closest("figure").querySelector("input");
  const batch = Number(table.dataset.batch);
  let limit = batch;

  function showRows() {
    const wanted = search?.value.toLowerCase() ?? "";
    let matches = 0;
    for (const row of [...body.rows]) {
      const isMatch = !wanted || [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
      row.hidden = !isMatch || matches++ >= limit;
    }
    if (search) search.nextElementSibling.value = `${matches} of ${body.rows.length} rows`;
  }

  search?.addEventListener("input", () => {
    limit = batch;
    showRows();
  });
  box.addEventListener("scroll", () => {
    if (limit >= body.rows.length || box.scrollTop + 3 * box.clientHeight < box.scrollHeight) return;
    limit += batch;
    showRows();
  });
  table.tHead.addEventListener("click", ({ target: head }) => {
    const direction = head.ariaSort === "ascending" ? -1 : 1;
    for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
    head.ariaSort = direction > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[head.cellIndex].textContent;
    body.replaceChildren(...[...body.rows].sort((a, b) => compare(text(a), text(b), direction)));
    showRows();
  });
}

document.querySelectorAll("table").forEach(enliven);
drawPlots();
