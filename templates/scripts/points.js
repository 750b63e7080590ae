// The points calculator: sums the chosen answers, and shows the result that the page holds for that total.
(() => {
  const form = document.getElementById("points-calculator");
  const items = [...form.querySelectorAll(".item")];

  function showResult(total) {
    form.querySelector('[data-part="prompt"]').hidden = !Number.isNaN(total);
    for (const result of form.querySelectorAll("[data-total]")) result.hidden = Number(result.dataset.total) !== total;
  }

  // An unanswered item makes the total NaN.
  const computeTotal = () => items.reduce((sum, item) => sum + Number(item.querySelector(":checked")?.value), 0);
  form.addEventListener("change", () => showResult(computeTotal()));
  form.addEventListener("reset", () => showResult(NaN));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
})();
