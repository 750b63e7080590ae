# Writes effects.json. Each entry is c(estimate, standard error), then any degrees of freedom. Ratios are logarithms.
suppressMessages({
  library(MASS); library(survival); library(sandwich); library(emmeans); library(survey); library(riskRegression)
  library(prodlim); library(lmerTest)
})
pick <- function(fit, term, covariance = vcov(fit)) c(coef(fit)[[term]], sqrt(covariance[term, term]))
first_row <- function(grid) unname(unlist(as.data.frame(grid)[1, 2:3]))
compare_means <- function(fit, column, covariance, scale = "response") {
  grid <- emmeans(fit, column, counterfactuals = column, vcov. = covariance)
  first_row(contrast(regrid(grid, scale), "trt.vs.ctrl"))
}
out <- list()

births <- transform(birthwt, smoke = factor(smoke), race = factor(race))
fit <- lm(bwt ~ smoke + age + lwt + race, births)
out$regression <- list(mean_difference = pick(fit, "smoke1", vcovHC(fit, "HC3")))
fit <- glm(low ~ smoke + age + lwt + race, binomial, births)
robust <- vcovHC(fit, "HC3")
out$classification <- list(
  odds_ratio = pick(fit, "smoke1", robust), risk_difference = compare_means(fit, "smoke", robust),
  risk_ratio = compare_means(fit, "smoke", robust, "log")
)
propensity <- fitted(glm(smoke ~ age + lwt + race, binomial, births))
share <- mean(births$smoke == 1)
fit <- lm(bwt ~ smoke + age + lwt + race, births, weights = ifelse(smoke == 1, share / propensity, (1 - share) / (1 - propensity)))
out$weighted <- list(mean_difference = pick(fit, "smoke1", vcovHC(fit, "HC3")))
fit <- lm(bwt ~ smoke * factor(ui) + age + lwt + race, births)
out$subgroup <- list(first = pick(fit, "smoke1", vcovHC(fit, "HC3")), interaction = pick(fit, "smoke1:factor(ui)1", vcovHC(fit, "HC3")))

fit <- polr(factor(pmin(ftv, 2)) ~ smoke + age, births, Hess = TRUE)
out$ordinal <- list(odds_ratio = pick(fit, "smoke1", sandwich(fit)))
fit <- glm(y ~ trt + lbase + age, poisson, epil)
out$clustered <- list(rate_ratio = pick(fit, "trtprogabide", vcovCL(fit, epil$subject, type = "HC1")))
fit <- glm(Claims ~ I(District == 4) + Age + offset(log(Holders)), poisson, Insurance)
out$count <- list(rate_ratio = pick(fit, "I(District == 4)TRUE", vcovHC(fit, "HC3")))
fit <- glm(cbind(ncases, ncontrols) ~ I(tobgp != "0-9g/day") + as.integer(agegp), binomial, esoph)
out$proportion <- list(odds_ratio = pick(fit, names(coef(fit))[2], vcovHC(fit, "HC3")))

deaths <- droplevels(subset(colon, etype == 2 & rx != "Lev"))
curves <- survfit(Surv(time, status) ~ rx, deaths)
at_horizon <- summary(curves, times = 1826)
means <- summary(curves, rmean = 1826)$table
out$kaplan_meier <- list(
  hazard_ratio = pick(coxph(Surv(time, status) ~ rx, deaths, robust = TRUE), "rxLev+5FU"),
  risk_difference = c(-diff(at_horizon$surv), sqrt(sum(at_horizon$std.err^2))),
  rmst_difference = c(diff(means[, "rmean"]), sqrt(sum(means[, "se(rmean)"]^2)))
)
standardise_risk <- function(fit, column, data, ...) {
  difference <- ate(fit, treatment = column, data = data, times = 1826, verbose = FALSE, ...)$diffRisk
  c(difference$estimate, difference$se)
}
fit <- coxph(Surv(time, status) ~ rx + age + node4 + obstruct, deaths, x = TRUE)
restricted_mean <- function(level) {
  mean(summary(survfit(fit, transform(deaths, rx = level), se.fit = FALSE, ctype = 1), rmean = 1826)$table[, "rmean"])
}
out$cox <- list(
  hazard_ratio = pick(update(fit, robust = TRUE), "rxLev+5FU"), risk_difference = standardise_risk(fit, "rx", deaths)
)
out$cox_rmst <- list(difference = restricted_mean("Lev+5FU") - restricted_mean("Obs"))
melanoma <- transform(MASS::Melanoma, ulcer = factor(ulcer), cause = c(1, 0, 2)[status])
fit <- CSC(Hist(time, cause) ~ ulcer + age + thickness, melanoma)
out$competing <- list(risk_difference = standardise_risk(fit, "ulcer", melanoma, cause = 1))

out$matched <- list(odds_ratio = pick(clogit(case ~ I(spontaneous > 0) + induced + strata(stratum), infert), "I(spontaneous > 0)TRUE"))
out$strata <- list(hazard_ratio = pick(coxph(Surv(time, status) ~ rx + age + strata(extent), deaths, robust = TRUE), "rxLev+5FU"))
residents <- subset(boot::channing, exit > entry)
out$entry <- list(hazard_ratio = pick(coxph(Surv(entry, exit, cens) ~ sex, residents, robust = TRUE, id = seq_along(sex)), "sexMale"))

# An arbitrary design on the same births: six strata of four PSUs, with unequal weights.
index <- seq_len(nrow(births)) - 1
design <- svydesign(~psu, strata = ~stratum, weights = ~w, data = transform(births, psu = index %% 24, stratum = index %% 6, w = 1 + index %% 5))
fit <- svyglm(low ~ smoke + age + lwt, design, family = quasibinomial)
margins <- svypredmeans(svyglm(low ~ age + lwt, design, family = quasibinomial), ~smoke)
difference <- svycontrast(margins, quote(`1` - `0`))
out$survey <- list(odds_ratio = pick(fit, "smoke1"), risk_difference = c(coef(difference), SE(difference)))

plots <- transform(MASS::oats, nitrogen = as.numeric(sub("cwt", "", N)), victory = V == "Victory", plot = B:V)
fit <- lmer(Y ~ victory + nitrogen + (1 | B) + (1 | plot), plots)
out$mixed <- list(mean_difference = coef(summary(fit))["victoryTRUE", 1:3])
fit <- glmer(y == "y" ~ ap + week + (1 | ID), bacteria, binomial)
out$mixed_logistic <- list(odds_ratio = coef(summary(fit))["app", 1:2])

format_entry <- function(name, values) sprintf('"%s": [%s]', name, paste(signif(values, 8), collapse = ", "))
format_case <- function(name, case) sprintf(' "%s": {%s}', name, paste(mapply(format_entry, names(case), case), collapse = ", "))
writeLines(c("{", paste(mapply(format_case, names(out), out), collapse = ",\n"), "}"), "effects.json")
