# Writes survey.csv, a simulated stratified cluster sample, and survey.json, its analysis by R's survey package.
# Run it in this directory: Rscript survey.R
suppressMessages(library(survey))
set.seed(1)
psu_counts <- rep(2:4, 4)
d <- data.frame(stratum = rep(rep(seq_along(psu_counts), psu_counts), each = 15), psu = rep(sequence(psu_counts), each = 15))
n <- nrow(d)
d$x <- round(rnorm(n), 3)
d$z <- round(rnorm(n) + rep(rnorm(n / 15), each = 15) / 2, 3)
d$sex <- sample(c("f", "m"), n, TRUE)
eta <- 0.8 * d$x - 0.4 * d$z + rep(rnorm(n / 15), each = 15) / 2
d$amount <- round(eta + rnorm(n), 3)
d$case <- rbinom(n, 1, plogis(eta - 0.5))
d$visits <- rpois(n, exp(0.3 * d$x))
d$grade <- findInterval(eta + rlogis(n), c(-1, 0, 1.5))
d$months <- pmin(ceiling(rexp(n, exp(eta) / 20)), 36)
d$died <- as.integer(d$months < 36 & runif(n) < 0.8)
d$score <- round(plogis(0.7 * d$x - 0.6), 3)
d$weight <- round(100 * exp(rnorm(n) / 2 - 0.7 * d$case + 0.2 * d$amount), 1)
# The domain omits one PSU of a stratum with two, and scattered rows.
d$eligible <- ifelse((d$stratum == 1 & d$psu == 1) | runif(n) < 0.1, "no", "yes")
write.csv(d, "survey.csv", row.names = FALSE, quote = FALSE)

make_design <- function(...) subset(svydesign(weights = ~weight, data = d, ...), eligible == "yes")
design <- make_design(ids = ~psu, strata = ~stratum, nest = TRUE)
describe_fit <- function(fit, df = fit$df.residual) {
  list(coefficients = coef(fit)[c("x", "z")], errors = sqrt(diag(vcov(fit)))[c("x", "z")], df = df)
}
describe_mean <- function(estimate) c(coef(estimate), SE(estimate))
cox <- svycoxph(Surv(months, died) ~ x + z, design)
results <- list(
  regression = describe_fit(svyglm(amount ~ x + z, design)),
  classification = describe_fit(svyglm(case ~ x + z, design, family = quasibinomial, epsilon = 1e-12)),
  count = describe_fit(svyglm(visits ~ x + z, design, family = quasipoisson, epsilon = 1e-12)),
  ordinal = describe_fit(svyolr(factor(grade) ~ x + z, design, control = list(reltol = 1e-14))),
  survival = describe_fit(cox, cox$degf.resid),
  weights_only = describe_fit(svyglm(amount ~ x + z, make_design(ids = ~1))),
  no_psu = describe_fit(svyglm(amount ~ x + z, make_design(ids = ~1, strata = ~stratum))),
  df = degf(design),
  mean = describe_mean(svymean(~amount, design)),
  prevalence = coef(svymean(~case, design)),
  male_share = coef(svymean(~sex, design))[["sexm"]],
  quartiles = coef(svyquantile(~x, design, c(0.25, 0.5, 0.75))),
  brier = describe_mean(svymean(~I((case - score)^2), design)),
  observed_expected = describe_mean(svyratio(~case, ~score, design)),
  calibration_slope = summary(svyglm(case ~ qlogis(score), design, family = quasibinomial, epsilon = 1e-12))$coefficients[2, 1:2]
)
format_json <- function(x) {
  if (is.list(x)) return(paste0("{", paste0('"', names(x), '": ', sapply(x, format_json), collapse = ", "), "}"))
  text <- paste(sprintf("%.10g", x), collapse = ", ")
  if (length(x) > 1) paste0("[", text, "]") else text
}
writeLines(format_json(results), "survey.json")
