// Sortable tables, figure downloads, and scroll hints. The report is complete without this script.
(() => {
  const SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹";
  const parseCellNumber = (text) => {
    const ascii = text.replace(/\s×\s10/, "e").replace(/[−⁻]\s?/g, "-").replace(/^(below|[<>+×])\s?|,/g, "");
    return parseFloat(ascii.replace(/[⁰¹²³⁴-⁹]/g, (digit) => SUPERSCRIPTS.indexOf(digit)));
  };
  const collator = new Intl.Collator("en", { numeric: true });

  // Cycles through ascending, descending and the original order of `rows`.
  function sortRows(headerCell, rows) {
    const previousOrder = headerCell.getAttribute("aria-sort");
    const order = { ascending: "descending", descending: "" }[previousOrder] ?? "ascending";
    for (const cell of headerCell.parentNode.cells) cell.removeAttribute("aria-sort");
    if (order) headerCell.setAttribute("aria-sort", order);
    const sign = { ascending: 1, descending: -1 }[order];
    const compareRows = (...pair) => {
      const texts = pair.map((row) => row.cells[headerCell.cellIndex].textContent.trim());
      const [x, y] = texts.map(parseCellNumber);
      return isNaN(x) - isNaN(y) || sign * (x - y || collator.compare(...texts));
    };
    rows[0].parentNode.append(...(order ? [...rows].sort(compareRows) : rows));
  }

  for (const table of document.querySelectorAll(".sortable table")) {
    const rows = [...table.tBodies[0].rows];
    for (const headerCell of table.querySelectorAll("th")) {
      const button = document.createElement("button");
      button.append(...headerCell.childNodes);
      button.addEventListener("click", () => sortRows(headerCell, rows));
      headerCell.append(button);
    }
  }

  for (const figure of document.querySelectorAll("figure[id]")) {
    const link = Object.assign(document.createElement("a"), {
      className: "download",
      textContent: "SVG",
      href: figure.querySelector("img").src,
      download: `${figure.id.slice(4)}.svg`,
    });
    link.setAttribute("aria-label", `Download ${figure.querySelector(".label").textContent} as SVG`);
    figure.querySelector("figcaption").append(" ", link);
  }

  function markOverflow() {
    const containers = [...document.querySelectorAll(".scroll")];
    for (const container of containers) container.classList.remove("wide");
    const overflowing = containers.filter((container) => container.scrollWidth > container.clientWidth + 1);
    for (const container of overflowing) container.classList.add("wide");
  }
  for (const event of ["load", "resize"]) addEventListener(event, markOverflow);
  document.fonts.ready.then(markOverflow);

  // A report is often shared without its index, so the link is added only on arrival from there.
  if (location.search === "?from=index") {
    const link = Object.assign(document.createElement("a"), { href: "../index.html", textContent: "← All reports" });
    link.className = "back";
    document.querySelector("header").prepend(link);
  }
})();
