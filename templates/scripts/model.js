// The browser's implementation of analyses/model/prediction.py and reports/prediction_tools/dosage.py; tests compare the two.
// It does not access the DOM.
function createPredictor(model) {
  const ROUNDING_TOLERANCE = 1e-9;
  const MAX_LOG_HAZARD = 30;
  const MAX_ABS_LOG_ODDS = 500;
  const MAX_SUMMED_MEAN = 2e5;
  const isRisk = ["logit", "hazard"].includes(model.link);

  const clipValue = ({ floor, ceiling }, x) => Math.min(Math.max(x, floor ?? -Infinity), ceiling ?? Infinity);
  const transformValue = (input, x) =>
    input.log ? Math.log(clipValue(input, x) + input.log_shift) : clipValue(input, x);
  const computeDotProduct = (a, b) => a.reduce((sum, value, j) => sum + value * b[j], 0);
  const computeExpit = (x) => 1 / (1 + Math.exp(-x));
  // Functions of x - at, as in analyses/design/design_spec.py.
  const BASIS_FUNCTIONS = {
    line: (x) => x,
    log: Math.log,
    above: (x) => Math.max(x, 0),
    below: (x) => Math.max(-x, 0),
    over: (x) => Number(x > 0),
    upto: (x) => Number(x <= 0),
    wave: (x, period) => Math.cos((2 * Math.PI * x) / period),
  };

  // Returns nonlinear component number `component` (from 1) of a restricted cubic spline, in Harrell's scaling.
  function computeSplineBasis(x, knots, component) {
    const [knot, penultimate, last] = [knots[component - 1], knots.at(-2), knots.at(-1)];
    const [first, second, third] = [knot, penultimate, last].map((at) => Math.max(x - at, 0) ** 3);
    const basis = first - (second * (last - knot) - third * (penultimate - knot)) / (last - penultimate);
    return basis / (last - knots[0]) ** 2;
  }

  // Returns an interval's lower and upper offsets at `x`: linear between the `knots`, and constant outside them.
  function interpolateOffsets(knots, x) {
    const nextIndex = knots.findIndex(([at]) => at > x);
    if (nextIndex <= 0) return knots.at(nextIndex).slice(1);
    const [left, right] = knots.slice(nextIndex - 1);
    return [1, 2].map((k) => left[k] + ((right[k] - left[k]) * (x - left[0])) / (right[0] - left[0]));
  }

  // Returns the imputed and transformed value `x` of an input, with the code of any `refusal` or `caution`.
  function encodeInput(input, inputIndex, entries) {
    const entry = entries[inputIndex];
    const isFactor = input.levels.length > 0;
    if (!entry) {
      if (!model.imputes || [model.exposure, model.strata].includes(inputIndex)) return { refusal: "missing" };
      const imputed = input.fill ? imputeValue(input.fill, model.inputs, entries) : undefined;
      if (imputed !== undefined) return { x: transformValue(input, imputed), caution: "estimated" };
      return { x: isFactor ? input.commonest : transformValue(input, input.median), caution: "imputed" };
    }
    if (entry.refusal) return {};
    const { value } = entry;
    if (isFactor) {
      const level = input.levels[value] ?? input.levels.find((candidate) => candidate === model.other_level);
      if (level === undefined) return { refusal: "unseen_level" };
      return { x: level, caution: level === model.other_level ? "other_level" : undefined };
    }
    if (value === input.spike) return { x: transformValue(input, input.median), isSpike: true };
    if (input.log && !input.log_shift && value <= 0) return { refusal: "not_positive" };
    const isOutsideRange = value < input.low || value > input.high;
    return { x: transformValue(input, value), caution: isOutsideRange ? "outside_range" : undefined };
  }

  // Returns the first cause's cumulative incidence at the times of `timing`. Within a time step, the fall in
  // event-free survival is divided among the causes in proportion to their hazards.
  function computeCumulativeIncidence(linearPredictors, timing) {
    const hazards = linearPredictors.map((eta) => Math.exp(Math.min(eta, MAX_LOG_HAZARD)));
    let [survival, incidence] = [1, 0];
    return timing[0].map((_, t) => {
      const increments = timing.map((baseline) => baseline[t] - (baseline[t - 1] ?? 0));
      const totalHazard = computeDotProduct(hazards, increments);
      if (totalHazard) incidence -= (survival * Math.expm1(-totalHazard) * hazards[0] * increments[0]) / totalHazard;
      survival *= Math.exp(-totalHazard);
      return incidence;
    });
  }

  // Returns each level's probability, under a proportional-odds or a multinomial logistic model.
  function computeClassProbabilities(linearPredictors) {
    if (model.link === "cutpoints") {
      const cumulative = [0, ...model.cutpoints.map((cutpoint) => computeExpit(cutpoint - linearPredictors[0])), 1];
      return cumulative.slice(1).map((probability, k) => probability - cumulative[k]);
    }
    const weights = [0, ...linearPredictors].map((eta) => Math.exp(eta - Math.max(0, ...linearPredictors)));
    const totalWeight = weights.reduce((sum, weight) => sum + weight);
    return weights.map((weight) => weight / totalWeight);
  }

  // Returns a quantile of the Poisson or negative binomial distribution. Summing the mass function costs O(mean), so
  // above MAX_SUMMED_MEAN the standardised quantile at that mean is rescaled, with an error below the displayed digits.
  function computeCountQuantile(probability, mean) {
    const { theta } = model.interval;
    if (!Number.isFinite(mean)) return NaN;
    if (mean > MAX_SUMMED_MEAN) {
      const computeStd = (mu) => Math.sqrt(mu + (theta ? mu ** 2 / theta : 0));
      const offset = computeCountQuantile(probability, MAX_SUMMED_MEAN) - MAX_SUMMED_MEAN;
      return Math.round(mean + (offset * computeStd(mean)) / computeStd(MAX_SUMMED_MEAN));
    }
    let [count, logMass] = [0, theta ? -theta * Math.log1p(mean / theta) : -mean];
    for (let cumulative = Math.exp(logMass); cumulative < probability; cumulative += Math.exp(logMass)) {
      logMass += Math.log((mean * (theta ? (count + theta) / (mean + theta) : 1)) / (count + 1));
      count += 1;
    }
    return count;
  }

  function computeDesignRow(encodedInputs) {
    const evaluateBasis = ({ input: inputIndex, levels, spline, spike, shape, at, period, score }) => {
      const input = model.inputs[inputIndex];
      const { x, caution, isSpike = false } = encodedInputs[inputIndex];
      if (levels.length) return Number(levels.includes(x));
      if (score) return input.scores[score - 1][input.levels.indexOf(x)];
      if (spike) return Number(isSpike);
      if (shape === "blank") return Number(caution === "imputed" || caution === "estimated");
      return spline ? computeSplineBasis(x, input.knots, spline) : BASIS_FUNCTIONS[shape](x - at, period);
    };
    return model.features.map((bases) => bases.reduce((product, basis) => product * evaluateBasis(basis), 1));
  }

  // Returns the linear predictor of a new cluster's mean prediction, as in analyses/model/random_effects.py.
  function marginaliseEta(eta, designRow) {
    if (!model.random_effects) return eta;
    const { indices, covariance, nodes } = model.random_effects;
    const covariates = [1, ...indices.map((index) => designRow[index])];
    const products = covariance.map((row) => computeDotProduct(row, covariates));
    const variance = Math.max(computeDotProduct(products, covariates), 0);
    if (model.link === "log") return eta + variance / 2;
    const logOdds = clipValue({ floor: -MAX_ABS_LOG_ODDS, ceiling: MAX_ABS_LOG_ODDS }, eta);
    const [event, nonEvent] = [logOdds, -logOdds].map((centre) =>
      nodes.reduce((sum, z) => sum + Math.exp(-(z ** 2) / 2) * computeExpit(centre + z * Math.sqrt(variance)), 0),
    );
    return Math.log(event) - Math.log(nonEvent);
  }

  // Returns the prediction and its lower and upper bounds as `estimates`. With `probabilities`, they are level indices.
  // `stratum` is the level of a stratified Cox model's strata, or "".
  function computeEstimates(designRow, stratum) {
    const offset = model.exposure === null ? 0 : designRow.at(-1);
    const linearPredictors = model.coefficients.map((coef, k) =>
      clipValue(
        { floor: model.floor, ceiling: model.cap === null ? null : model.cap + offset },
        marginaliseEta(computeDotProduct(designRow, coef) + model.intercepts[k], designRow),
      ),
    );
    const [eta, ...competingEtas] = linearPredictors;
    const { form, level, below, above, knots, not_negative: isNonNegative, covariance, centre } = model.interval;
    const tailProbabilities = [(1 - level) / 2, (1 + level) / 2];
    if (model.levels.length) {
      const probabilities = computeClassProbabilities(linearPredictors);
      const cumulative = model.cutpoints.map((cutpoint) => computeExpit(cutpoint - eta));
      const bounds = tailProbabilities.map((tail) => cumulative.filter((probability) => probability < tail).length);
      const mode = probabilities.every(Number.isFinite) ? probabilities.indexOf(Math.max(...probabilities)) : NaN;
      return { estimates: [mode, ...bounds], probabilities };
    }
    if (isRisk) {
      let standardError = model.interval.spread;
      if (covariance) {
        const centredRow = [1, ...designRow.map((x, j) => x - centre[j])];
        const variance = computeDotProduct(covariance.map((row) => computeDotProduct(row, centredRow)), centredRow);
        standardError = Math.sqrt(Math.max(variance, 0));
      }
      const bias = model.interval.bias.length ? computeDotProduct(model.interval.bias, [1, ...designRow]) : 0;
      const computeOffsets = (error) => [0, below * error + Math.min(bias, 0), above * error + Math.max(bias, 0)];
      const etas = computeOffsets(standardError).map((offset) => eta + offset);
      if (model.link === "logit") return { estimates: etas.map(computeExpit) };
      const [headline = model, ...otherBaselines] = model.baselines.filter((baseline) => baseline.level === stratum);
      const curves = etas.map((bound) => computeCumulativeIncidence([bound, ...competingEtas], headline.timing));
      const otherRisks = otherBaselines.map(({ horizon, shifts, timing }) => {
        const [shiftedEta, ...otherEtas] = linearPredictors.map((value, k) => value + shifts[k] - headline.shifts[k]);
        const addedVariance = new Map(model.interval.horizon_variances).get(horizon) ?? 0;
        const horizonError = Math.sqrt(Math.max(standardError ** 2 + addedVariance, 0));
        return computeOffsets(horizonError).map((offset) =>
          computeCumulativeIncidence([shiftedEta + offset, ...otherEtas], timing).at(-1),
        );
      });
      return { estimates: curves.map((curve) => curve.at(-1)), curves, otherRisks };
    }
    if (form === "count") {
      const mean = Math.exp(eta);
      return { estimates: [mean, ...tailProbabilities.map((tail) => computeCountQuantile(tail, mean))] };
    }
    let value = model.link === "log" ? Math.exp(eta) : eta;
    if (model.link === "power") {
      value = model.power === 0 ? Math.exp(eta) : eta > 0 ? eta ** (1 / model.power) : NaN;
      if (!(value > 0)) value = NaN;
    }
    value = clipValue(model.interval, value);
    const offsets = form === "banded" ? interpolateOffsets(knots, value) : [below, above];
    const [low, high] = offsets.map((offset) => value + offset * (form === "relative" ? Math.abs(value) : 1));
    const estimates = [value, isNonNegative ? Math.max(low, Math.min(value, 0)) : low, high];
    return { estimates: estimates.map((x) => clipValue(model.interval, x)) };
  }

  // Returns whether the two leading measurements fall in a grid cell with no training row nearby.
  function isOutsideSupport(encodedInputs) {
    if (!model.support || model.support.inputs.some((index) => encodedInputs[index].caution)) return false;
    const { inputs: inputIndices, near: grid } = model.support;
    const [rowIndex, columnIndex] = inputIndices.map((index) => {
      const input = model.inputs[index];
      const [low, high] = [transformValue(input, input.low), transformValue(input, input.high)];
      const position = ((encodedInputs[index].x - low) / (high - low)) * grid.length;
      return Math.floor(clipValue({ floor: 0, ceiling: grid.length - 1 }, position));
    });
    return grid[rowIndex][columnIndex] === "0";
  }

  // Returns the dose rounded to a whole number of steps, or NaN if rounding would change it too much.
  function computeDose(weight) {
    const { rate, step, side, max_rounding_error: maxRelativeError } = model.dosage;
    const exactSteps = (weight * rate) / step;
    const stepCount =
      side > 0
        ? Math.ceil(exactSteps - ROUNDING_TOLERANCE)
        : Math.floor(exactSteps + ROUNDING_TOLERANCE + (side === 0 ? 0.5 : 0));
    return Math.abs(stepCount / exactSteps - 1) <= maxRelativeError ? Number((stepCount * step).toPrecision(13)) : NaN;
  }

  // Never rounds to 0% or 100%.
  const formatPercent = (x) => (x < 0.001 ? "<0.1%" : x > 0.999 ? ">99.9%" : `${(100 * x).toFixed(1)}%`);

  // Rounds `x` to the second significant digit of `intervalWidth`.
  function formatEstimate(x, intervalWidth) {
    if (model.levels.length) return model.levels[x];
    if (isRisk) return formatPercent(x);
    if (model.interval.form === "count") return x % 1 && x < 100 ? String(Number(x.toPrecision(2))) : x.toFixed(0);
    const exponent = Math.floor(Math.log10(Math.max(intervalWidth, Math.abs(x) * 1e-9, 1e-300))) - 1;
    const text = exponent < -8 || Math.abs(x) >= 1e15 ? x.toPrecision(4) : x.toFixed(Math.max(-exponent, 0));
    return Number(text) === 0 ? text.replace("-", "") : text.replace("-", "−");
  }

  // Substitutes in one pass, so that braces in a column's name stay text.
  const formatMessage = (code, values) => model.messages[code].replace(/\{(\w+)\}/g, (_, key) => values[key]);

  // `entries` has one result of `parseEntry` for each input. A factor's `value` is the index of its level.
  function predictRow(entries) {
    const encodedInputs = model.inputs.map((input, index) => encodeInput(input, index, entries));
    const formatIssue = (issue, index) => {
      const details = typeof issue === "string" ? { code: issue } : issue;
      return issue ? [formatMessage(details.code, { ...model.inputs[index].placeholders, ...details })] : [];
    };
    const refusals = encodedInputs.map(({ refusal }, index) => entries[index]?.refusal ?? refusal).flatMap(formatIssue);
    const { estimates = [], probabilities, curves, otherRisks } = refusals.length
      ? {}
      : computeEstimates(computeDesignRow(encodedInputs), encodedInputs[model.strata]?.x ?? "");
    if (!estimates.every(Number.isFinite)) refusals.push(formatMessage("outside_domain"));

    const [prediction] = estimates;
    const cautions = encodedInputs.map(({ caution }) => caution).flatMap(formatIssue);
    if (!refusals.length && isOutsideSupport(encodedInputs)) cautions.push(model.support.message);
    if (model.interval.not_negative && prediction < 0) cautions.push(formatMessage("negative"));
    if ([model.interval.floor, model.interval.ceiling].includes(prediction)) cautions.push(formatMessage("clipped"));
    for (const { input, level, low, high, message } of cautions.length ? [] : model.level_ranges) {
      const isOutsideRange = prediction < low || prediction > (high ?? Infinity);
      if (encodedInputs[input].x === level && isOutsideRange) cautions.push(message);
    }
    cautions.unshift(...entries.map((entry) => entry?.caution).flatMap(formatIssue));
    const isFlagged = entries.map((entry, index) =>
      [entry, entry && encodedInputs[index]].some((stage) => stage?.refusal || stage?.caution),
    );
    return { estimates, probabilities, curves, otherRisks, refusals, cautions, isFlagged };
  }

  return { predictRow, computeDose, formatEstimate, formatPercent };
}
