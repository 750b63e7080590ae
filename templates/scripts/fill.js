// The browser's implementation of analyses/design/imputation.py. Returns the conditional mean of a missing number under a
// multivariate normal model, given the other `entries`, or undefined if no auxiliary variable is observed.
function imputeValue(imputer, inputs, entries) {
  const { target, auxiliaries, target_correlations: targetCorrelations, lower_triangle: lowerTriangle } = imputer;
  const clipToRange = (scale, value) => Math.min(Math.max(value, scale.low), scale.high);

  // Returns the variable's z-score, or NaN if it is not observed.
  function standardiseAuxiliary(auxiliary) {
    const inputIndex = inputs.findIndex((input) => input.name === auxiliary.name);
    const value = entries[inputIndex]?.value;
    if (!Number.isFinite(value) || value === auxiliary.spike) return NaN;
    const encoded = auxiliary.level
      ? Number(inputs[inputIndex].levels[value] === auxiliary.level)
      : clipToRange(auxiliary, value);
    return ((auxiliary.log ? Math.log(encoded + auxiliary.log_shift) : encoded) - auxiliary.mean) / auxiliary.spread;
  }

  const zScores = auxiliaries.map(standardiseAuxiliary);
  const observedIndices = [...zScores.keys()].filter((i) => !Number.isNaN(zScores[i]));
  if (!observedIndices.length) return undefined;
  const getCorrelation = (i, j) => (i === j ? 1 : lowerTriangle[Math.max(i, j)][Math.min(i, j)]);
  // Gauss-Jordan elimination, which leaves the regression coefficients in the last column.
  let matrix = observedIndices.map((i) => [...observedIndices.map((j) => getCorrelation(i, j)), targetCorrelations[i]]);
  for (const k of observedIndices.keys()) {
    const pivotRow = matrix[k].map((value) => value / matrix[k][k]);
    matrix = matrix.map((row, i) => (i === k ? pivotRow : row.map((value, j) => value - row[k] * pivotRow[j])));
  }
  const targetZScore = observedIndices.reduce((sum, i, k) => sum + matrix[k].at(-1) * zScores[i], 0);
  const mean = target.mean + target.spread * targetZScore;
  return clipToRange(target, target.log ? Math.exp(mean) - target.log_shift : mean);
}
