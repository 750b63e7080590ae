# Writes validation_answers.json: Rscript tests/analyses/validation_answers.R
suppressMessages({library(rms); library(metafor); library(pROC)})
set.seed(1)
n <- 300
d <- data.frame(x = round(rnorm(n), 2), z = round(rnorm(n), 2), g = sample(c("a", "b", "c"), n, TRUE))
sum <- with(d, x + 0.3 * x^2 + 0.5 * z + (g == "b") - 1)
d$y <- rbinom(n, 1, plogis(sum))
d$amount <- round(sum + rnorm(n), 2)
d$time <- round(rexp(n, exp(sum) / 5), 3) + 0.001
d$first <- round(plogis(1.6 * sum + 1), 3)
d$second <- round(plogis(d$x), 2)
d$second <- pmin(pmax(d$second, 0.01), 0.99)
d$first <- pmin(pmax(d$first, 0.001), 0.999)
knots <- c(-1.5, -0.4, 0.3, 1.7)
tests <- function(fit) {
  a <- anova(fit)
  list(names = rownames(a), statistic = unname(a[, if ("F" %in% colnames(a)) "F" else 1]), p = unname(a[, "P"]))
}
logistic <- lrm(y ~ rcs(x, knots) + z * g, d, x = TRUE, y = TRUE, eps = 1e-10)
checked <- validate(logistic, B = 1000)
a <- roc(d$y, d$first, quiet = TRUE)
delong <- roc.test(a, roc(d$y, d$second, quiet = TRUE), paired = TRUE)
values <- c(0.2, 0.9, 0.5, 1.4, 0.1, 0.7)
variances <- c(0.04, 0.09, 0.02, 0.12, 0.05, 0.03)
pooled <- lapply(c(1, 30), function(k) {
  fit <- rma(values, k * variances, method = "REML", test = "adhoc", control = list(threshold = 1e-12))
  p <- predict(fit)
  list(variances = k * variances, answer = c(p$pred, p$ci.ub, p$pi.ub, fit$tau2, fit$QEp))
})
linear <- ols(amount ~ rcs(x, knots) + z * g, d, x = TRUE)
linear$var[] <- sandwich::vcovHC(lm(d$amount ~ linear$x), type = "HC3")
answers <- list(
  data = d, knots = knots, values = values, pooled = pooled,
  classification = tests(logistic),
  regression = tests(linear),
  survival = tests(cph(Surv(time, y) ~ rcs(x, knots) + z * g, d, eps = 1e-10)),
  validate = lapply(c(dxy = "Dxy", slope = "Slope", brier = "B"), function(row) checked[row, c(1, 5)]),
  val_prob = as.list(val.prob(d$first, d$y, pl = FALSE)[c("C (ROC)", "Brier", "Slope")]),
  in_the_large = unname(coef(glm(y ~ offset(qlogis(first)), binomial, d))),
  delong = list(change = unname(-diff(delong$estimate)), interval = delong$conf.int, p = delong$p.value),
  likelihood_ratio = as.list(lrtest(lrm(y ~ x + z, d, eps = 1e-10), lrm(y ~ x + z + g, d, eps = 1e-10))$stats)
)
jsonlite::write_json(answers, "tests/analyses/validation_answers.json", digits = 10, auto_unbox = TRUE, dataframe = "columns")
