const banner = document.getElementById("picked");
const sampleAt = (event) => event.target.closest("[data-sample]")?.dataset.sample;
let pinned, shown;

function pick(sample) {
  if (sample === shown) return;
  shown = sample;
  document.querySelectorAll(".picked").forEach((element) => element.classList.remove("picked"));
  document.querySelectorAll(`[data-sample="${sample}"]`).forEach((element) => element.classList.add("picked"));
  banner.hidden = sample === undefined;
  banner.textContent = document.querySelector(".name.picked")?.textContent;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = (a, b) => {
    const [x, y] = [a.dataset.value, b.dataset.value];
    if (x === undefined) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    return x && y ? sign * (x - y) : !x - !y; // a missing value goes last either way
  };
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[heading.cellIndex], b.cells[heading.cellIndex])));
}

document.addEventListener("mouseover", (event) => pick(sampleAt(event) ?? pinned));
document.addEventListener("click", (event) => {
  const heading = event.target.closest("thead th");
  const sample = sampleAt(event);
  if (heading) sortBy(heading);
  if (sample === undefined) return;
  pinned = sample === pinned ? undefined : sample;
  pick(pinned);
  // SVG draws in document order, so this brings the lines to the front.
  document.querySelectorAll("g.picked").forEach((line) => line.parentNode.append(line));
});
