# Writes rms_answers.json: Rscript tests/analyses/rms_answers.R
suppressMessages(library(rms))
set.seed(1)
n <- 300
x <- round(rnorm(n), 4)
g <- factor(sample(c("a", "b", "c"), n, TRUE))
y <- rbinom(n, 1, plogis(x + (g == "b") - 0.5))
risk <- round(plogis(1.4 * x + (g == "b")), 6)
knots <- c(-1.5, -0.4, 0.3, 1.7)
fit <- lrm(y ~ x + g, eps = 1e-10)
# Rounded, so that all have ties: none at the ends, a pile at either or both, few rows, few values, a pile inside.
tied <- list(
  x, pmax(round(10 * x), 0), pmin(round(30 * x), 10), pmin(pmax(round(x, 2), -1), 1), x[1:40],
  pmax(round(x[1:120], 2), 0), round(x), pmin(pmax(round(x), -2), 2), ifelse(abs(x) < 1, 0, x), pmax(round(3 * x), 0)
)
placed <- lapply(tied, function(v) {
  list(x = v, knots = suppressWarnings(Hmisc::rcspline.eval(v, nk = 4, knots.only = TRUE)))
})
answers <- list(
  placed = placed,
  x = x, g = g, y = y, risk = risk, knots = knots,
  val_prob = as.list(val.prob(risk, y, pl = FALSE)),
  spline = Hmisc::rcspline.eval(x[1:10], knots = knots),
  lrm = list(coefficients = unname(coef(fit)), errors = unname(sqrt(diag(vcov(fit)))))
)
jsonlite::write_json(answers, "tests/analyses/rms_answers.json", digits = 12, auto_unbox = TRUE)
