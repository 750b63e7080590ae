// The calculator's form: passes typed and pasted text through entries.js and model.js, and displays the result.
(() => {
  const UNLISTED_OPTION = "unlisted";
  const form = document.getElementById("calculator");
  const model = JSON.parse(document.getElementById("calculator-model").textContent);
  const parser = createEntryParser(model.grammar);
  const { predictRow, computeDose, formatEstimate, formatPercent } = createPredictor(model);
  const fields = [...form.querySelectorAll("input, select")];
  const getPart = (name) => form.querySelector(`[data-part="${name}"]`);
  const prefersComma = model.grammar.decimalMark === "," || (1.5).toLocaleString(navigator.language).includes(",");
  // For each field that was filled in and not edited since: its `decimalMark`, and whether it `isExample`.
  const fieldOrigins = new Map();
  let lastPastedRow = "";
  // While this is set no result is shown, as it would be for the previous row.
  let isPasteRejected = false;

  function readEntries() {
    const texts = fields.map((field) => (field.value && field.options ? field.selectedOptions[0].text : field.value));
    const expectsComma = prefersComma || parser.countEvidence(texts.filter((_, k) => !fields[k].options), ",") > 0;
    return model.inputs.map((input, index) => {
      const field = fields[index];
      if (input.levels.length) return field.value ? { value: Number(field.value) } : null;
      return parser.parseEntry(texts[index], input, { decimalMark: fieldOrigins.get(field)?.decimalMark, expectsComma });
    });
  }

  function setOutput(element, value, text) {
    Object.assign(element, { value, textContent: text });
  }

  function showProbabilities(probabilities) {
    getPart("chances").querySelectorAll("data").forEach((element, index) => {
      setOutput(element, probabilities[index], formatPercent(probabilities[index]));
      element.nextElementSibling.value = probabilities[index];
    });
  }

  // Draws in a 100 by 100 viewBox, whose vertical axis ends at a round risk above the interval.
  function drawRiskCurves([estimate, low, high]) {
    const maxRisk = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5].find((risk) => risk >= high.at(-1)) ?? 1;
    const toPoints = (curve) =>
      curve.map((risk, t) => `${(100 * t) / (curve.length - 1)},${100 - (100 * risk) / maxRisk}`);
    getPart("curve").setAttribute("points", toPoints(estimate).join(" "));
    getPart("band").setAttribute("points", [...toPoints(low), ...toPoints(high).reverse()].join(" "));
    getPart("top").textContent = `${100 * maxRisk}%`;
    getPart("middle").textContent = `${50 * maxRisk}%`;
  }

  function showDose(dose, hasCaution) {
    setOutput(getPart("amount"), dose || "", dose || "");
    getPart("dose").hidden = !dose;
    getPart("doubtful-dose").hidden = !hasCaution;
    getPart("small-dose").hidden = Boolean(dose) || hasCaution;
  }

  function updateResult() {
    const { estimates, probabilities, curves, otherRisks, refusals, cautions, isFlagged } = predictRow(readEntries());
    const isExample = (field) => Boolean(fieldOrigins.get(field)?.isExample);
    const isEmpty = fields.every((field) => !field.value.trim());
    const hasResult = !isEmpty && !refusals.length && !isPasteRejected;
    const [prefix, messages] = hasResult ? [model.caution_prefix, cautions] : [model.refusal_prefix, refusals];
    fields.forEach((field, index) => {
      field.setAttribute("aria-invalid", isFlagged[index]);
      field.classList.toggle("example", isExample(field));
    });
    getPart("example").disabled = fields.some((field) => field.value.trim() && !isExample(field));
    getPart("made-up").hidden = !fields.some(isExample);
    getPart("prompt").hidden = !isEmpty;
    getPart("answer").hidden = !hasResult;
    getPart("answer").classList.toggle("doubtful", cautions.length > 0);
    getPart("flag").hidden = isEmpty || isPasteRejected || !messages.length;
    getPart("flag").textContent = getPart("flag").hidden ? "" : `${prefix}${messages.join("; ")}.`;
    ["value", "low", "high"].map(getPart).filter(Boolean).forEach((element, index) => {
      const value = probabilities ? model.levels[estimates[index]] : estimates[index];
      if (hasResult) setOutput(element, value, formatEstimate(estimates[index], estimates[2] - estimates[1]));
      else setOutput(element, "", "");
    });
    if (hasResult && probabilities) showProbabilities(probabilities);
    if (hasResult && curves) drawRiskCurves(curves);
    form.querySelectorAll("[data-horizon]").forEach((element, index) => {
      element.querySelectorAll("data").forEach((output, boundIndex) => {
        const risk = hasResult ? otherRisks[index][boundIndex] : "";
        setOutput(output, risk, hasResult ? formatPercent(risk) : "");
      });
    });
    if (model.dosage) showDose(hasResult && !cautions.length ? computeDose(estimates[0]) : NaN, cautions.length > 0);
    if (getPart("paste")) getPart("not-pasted").hidden = isEmpty || !isPasteRejected;
  }

  function fillFields(getValue, origin) {
    for (const option of form.querySelectorAll(`option[value="${UNLISTED_OPTION}"]`)) option.remove();
    fields.forEach((field, index) => {
      field.value = getValue(field, index);
      fieldOrigins.set(field, origin);
    });
  }

  // Returns the non-empty rows of delimited `text`. A quoted cell may hold the separator or a line break.
  function parseDelimitedText(text, separator) {
    const cellPattern = new RegExp(` *(?:"((?:[^"]|"")*)" *|([^${separator}\\n]*))(${separator}|\\n)`, "gy");
    const rows = [[]];
    for (const [, quoted, bare, terminator] of `${text}\n`.matchAll(cellPattern)) {
      rows.at(-1).push(parser.normaliseText(quoted?.replaceAll('""', '"') ?? bare));
      if (terminator === "\n") rows.push([]);
    }
    return rows.filter((cells) => cells.some(Boolean));
  }

  // Returns the value of the option that matches `text`, after adding an option if there is none.
  function selectOptionValue(select, text, decimalMark) {
    const options = [...select.options].slice(1);
    const { readings, limitSide, unit } = parser.parseNumber(text);
    const number = limitSide || unit ? NaN : [readings[decimalMark ?? "."], readings[","]].find(Number.isFinite);
    const normaliseLevel = (level) => parser.normaliseName(level).replace(/(?<=\p{L}) ?[.,;。]+$/u, "");
    const match =
      options.find((option) => option.text === text) ??
      options.find((option) => normaliseLevel(option.text) === normaliseLevel(text) || Number(option.text) === number);
    if (!match && parser.isMissingLevel(text)) return "";
    return (match ?? select.appendChild(new Option(text, UNLISTED_OPTION))).value;
  }

  // Columns are matched by name, never by position. The separator is the one that matches the most inputs.
  function parsePastedTable(text) {
    const candidates = ["\t", ";", ","].map((separator) => {
      const rows = parseDelimitedText(text, separator);
      const header = (rows[0] ?? []).map(parser.normaliseName);
      const columnIndices = model.inputs.map(({ names }) =>
        names.map((name) => header.indexOf(parser.normaliseName(name))).find((index) => index >= 0),
      );
      const absentInputs = model.inputs.filter((_, index) => columnIndices[index] === undefined);
      return { rows, columnIndices, absentNames: absentInputs.map((input) => input.name) };
    });
    return candidates.toSorted((first, second) => first.absentNames.length - second.absentNames.length)[0];
  }

  // The fields change only if the box holds a complete row, and that row is new or was just pasted.
  function applyPastedText(isPasteEvent) {
    const { rows, columnIndices, absentNames } = parsePastedTable(getPart("paste").value);
    const isWellFormed = rows.length === 2 && rows[0].length === rows[1].length;
    getPart("misshapen").hidden = isWellFormed || !rows.length;
    getPart("lacking").hidden = !isWellFormed || !absentNames.length;
    getPart("absent").textContent = absentNames.join(", ");
    const pastedRow = isWellFormed && !absentNames.length ? JSON.stringify(rows) : "";
    isPasteRejected = !pastedRow && rows.length > 0;
    if (pastedRow && (isPasteEvent || pastedRow !== lastPastedRow)) {
      const decimalMark = parser.detectDecimalMark(rows[1]) ?? model.grammar.decimalMark;
      fillFields((field, index) => {
        const text = rows[1][columnIndices[index]];
        return field.options ? selectOptionValue(field, text, decimalMark) : text;
      }, { decimalMark });
      lastPastedRow = pastedRow;
    }
  }

  function clearForm() {
    fillFields(() => "");
    if (getPart("paste")) {
      getPart("paste").value = lastPastedRow = "";
      applyPastedText(false);
    }
    updateResult();
  }

  form.addEventListener("input", ({ target, inputType }) => {
    fieldOrigins.delete(target);
    isPasteRejected = false;
    if (target === getPart("paste")) applyPastedText(["insertFromPaste", "insertFromDrop"].includes(inputType));
    updateResult();
  });
  getPart("example").addEventListener("click", () => {
    fillFields((field) => field.dataset.example, { decimalMark: ".", isExample: true });
    isPasteRejected = false;
    updateResult();
  });
  getPart("clear").addEventListener("click", clearForm);
  form.hidden = false;
  updateResult();
})();
