// Parses and validates the text of a numeric field: the browser's implementation of data/typed_values.py and
// reports/prediction_tools/input_rules.py. The patterns in `grammar` are those that Python uses.
function createEntryParser(grammar) {
  const MAX_FRACTION = 2;
  const LIMIT_SIGNS = { "-1": "<", 0: "", 1: ">" };
  const numberPattern = new RegExp(grammar.number);
  const digitPatterns = { ".": new RegExp(grammar.digits["."]), ",": new RegExp(grammar.digits[","]) };
  const unprintablePattern = new RegExp(grammar.unprintable, "g");
  const powerOfTenPattern = new RegExp(grammar.powerOfTen);
  const grouperPattern = new RegExp(grammar.grouper, "g");
  const clockPattern = new RegExp(grammar.clock);
  const unitPattern = new RegExp(grammar.unit);
  const missingPattern = new RegExp(grammar.missing, "i");
  const missingLevelPattern = new RegExp(grammar.missingLevel, "i");

  // Collapses whitespace, drops unprintable characters, and narrows full-width ones. NFKC would turn 10³ into 103.
  function normaliseText(text) {
    const printable = text.replace(unprintablePattern, "").normalize("NFC");
    const narrow = printable.replace(/[\uff01-\uff5e]/g, (character) => character.normalize("NFKC"));
    return narrow.trim().replace(/\s+/g, " ");
  }

  const normaliseName = (text) => normaliseText(text).toLowerCase();

  function normaliseUnit(unit) {
    const key = unit.normalize("NFKC").toLowerCase().replaceAll(" ", "").replaceAll("μ", "u");
    return key.length > "ms".length ? key.replace(/s$/, "") : key;
  }

  const isDeclaredMissing = (text) =>
    grammar.missingTexts.some((code) => normaliseName(code) === normaliseName(text) || Number(code || NaN) === Number(text));
  const isMissingLevel = (text) => !text || missingLevelPattern.test(text) || isDeclaredMissing(text);

  // Returns `readings` (the value under each decimal mark, NaN where it is invalid), `limitSide` and `unit`.
  function parseNumber(text) {
    if (clockPattern.test(text)) {
      const hours = text.split(":").reduce((total, field, index) => total + field / 60 ** index, 0);
      return { readings: { ".": hours, ",": hours }, limitSide: 0, unit: "h" };
    }
    const toExponent = (_, power) => `e${power.normalize("NFKC").replace("−", "-")}`;
    const groups = text.replace(powerOfTenPattern, toExponent).match(numberPattern)?.groups;
    if (!groups) return { readings: { ".": NaN, ",": NaN }, limitSide: 0, unit: "" };
    const { limit, open, sign, currency, late_sign: lateSign, digits, unit, close } = groups;
    const minusCount = [open, sign.replace("+", ""), lateSign, close === "-"].filter(Boolean).length;
    const factor = Boolean(open) !== (close === ")") || minusCount > 1 ? NaN : 1 - 2 * minusCount;
    const readDigits = (mark, otherMark) =>
      digitPatterns[mark].test(digits)
        ? factor * digits.replace(grouperPattern, "").replaceAll(otherMark, "").replace(mark, ".")
        : NaN;
    return {
      readings: { ".": readDigits(".", ","), ",": readDigits(",", ".") },
      limitSide: /\*\*|>|≥/.test(limit) ? 1 : limit ? -1 : 0,
      unit: currency + unit,
    };
  }

  // Counts the `texts` that are numbers under `mark` alone.
  function countEvidence(texts, mark) {
    return texts.filter((text) => {
      const { readings, unit } = parseNumber(normaliseText(text));
      const validMarks = Object.keys(readings).filter((candidate) => !Number.isNaN(readings[candidate]));
      return (!unit || unitPattern.test(unit)) && validMarks.join() === mark;
    }).length;
  }

  // Returns the decimal mark that nearly all of a row's `texts` show, or undefined.
  function detectDecimalMark(texts) {
    const [pointCount, commaCount] = [countEvidence(texts, "."), countEvidence(texts, ",")];
    if (Math.abs(pointCount - commaCount) <= grammar.minAgreement * (pointCount + commaCount)) return undefined;
    return commaCount > pointCount ? "," : ".";
  }

  // 1.2340 has one reading under both decimal marks, and 1.234 has two.
  const spellUnambiguously = (value) => String(value).replace(/^-?[1-9]\d{0,2}\.\d{3}$/, "$&0");

  // Returns null for a missing value, `{ refusal }`, or `{ value, caution }`. A refusal or a caution is a message's
  // `code` with its placeholders' values. Unless `decimalMark` is known, "5,000" is ambiguous, and so is "5.000" if
  // `expectsComma`.
  function parseEntry(rawText, input, { decimalMark, expectsComma }) {
    const { rules } = input;
    const text = normaliseText(rawText);
    if (!text || missingPattern.test(text) || isDeclaredMissing(text)) return null;
    const refuseEntry = (code, details) => ({ refusal: { code, ...details } });
    const { readings, limitSide, unit } = parseNumber(text);
    const isModelUnit = !unit || rules.accepted_units.map(normaliseUnit).includes(normaliseUnit(unit));
    const values = [...new Set(Object.values(readings).filter(Number.isFinite))];
    if (!values.length || !(isModelUnit || unitPattern.test(unit))) return refuseEntry("unreadable");
    if (values.length > 1 && !decimalMark && (text.includes(",") || expectsComma)) {
      const [larger, smaller] = values
        .toSorted((first, second) => Math.abs(second) - Math.abs(first))
        .map((reading) => LIMIT_SIGNS[limitSide] + spellUnambiguously(reading));
      return refuseEntry("ambiguous", { larger, smaller });
    }

    let value = values.length > 1 ? readings[decimalMark ?? "."] : values[0];
    let caution;
    if (!isModelUnit) {
      if (rules.unit) return refuseEntry("other_unit", { given: unit, unit: rules.unit });
      if (unit !== "%" || !rules.is_fraction) caution = { code: "unknown_unit", given: unit };
      else if (value && Math.abs(value) <= MAX_FRACTION) return refuseEntry("ambiguous_percent");
      else value /= 100;
    }
    if (rules.missing_codes.includes(value) || isDeclaredMissing(String(value))) return null;
    if (value !== input.spike) {
      if (rules.is_binary && value !== 0 && value !== 1) return refuseEntry("not_binary");
      if (rules.is_non_negative && value < 0) return refuseEntry("below_zero");
      if (rules.is_count && !Number.isInteger(value)) return refuseEntry("not_integer");
    }
    const isNewLimit =
      (limitSide < 0 && value > (rules.below_limit ?? -Infinity)) ||
      (limitSide > 0 && value < (rules.above_limit ?? Infinity));
    const isInRange = (value >= input.low && value <= input.high) || value === input.spike;
    return { value, caution: isNewLimit && isInRange ? { code: "at_limit" } : caution };
  }

  return { parseEntry, parseNumber, detectDecimalMark, countEvidence, isMissingLevel, normaliseName, normaliseText };
}
