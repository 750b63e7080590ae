# Writes mice_answers.json: Rscript tests/analyses/mice_answers.R
suppressMessages({library(mice); library(survival)})
set.seed(1)
n <- 300
b <- rnorm(n)
a <- 0.7 * b + 0.7 * rnorm(n)
g <- factor(sample(c("p", "q"), n, TRUE, c(0.6, 0.4)))
eta <- a - 0.5 * b + 0.5 * (g == "q")
event <- rexp(n, exp(0.6 * eta))
end <- rexp(n, 0.5)
d <- data.frame(
  a = round(a, 3), b = round(b, 3), g = g, number = round(eta + rnorm(n), 3), class = rbinom(n, 1, plogis(eta)),
  time = round(pmin(event, end), 4) + 0.0001, status = as.integer(event < end)
)
d$a[runif(n) < plogis(-0.5 + b)] <- NA
d$b[runif(n) < 0.1] <- NA
d$hazard <- nelsonaalen(d, time, status)

answer <- function(outcomes, fit) {
  imputed <- mice(d[c("a", "b", "g", outcomes)], m = 200, method = "norm", maxit = 10, printFlag = FALSE)
  pooled <- summary(pool(lapply(complete(imputed, "all"), fit)))
  complete <- coef(fit(d))
  list(slopes = tail(pooled$estimate, 3), errors = tail(pooled$std.error, 3), complete = unname(tail(complete, 3)))
}
Q <- c(1.2, 0.9, 1.5, 1.1, 1.4)
U <- c(0.04, 0.05, 0.045, 0.05, 0.06)
answers <- list(
  data = d[1:7],
  number = answer("number", function(x) lm(number ~ a + b + g, x)),
  class = answer("class", function(x) glm(class ~ a + b + g, binomial, x)),
  status = answer(c("status", "hazard"), function(x) coxph(Surv(d$time, status) ~ a + b + g, x)),
  rubin = c(list(Q = Q, U = U), pool.scalar(Q, U, n = 30, k = 3)[c("qbar", "t", "df")])
)
jsonlite::write_json(answers, "tests/analyses/mice_answers.json", digits = 10, auto_unbox = TRUE, dataframe = "columns", na = "null")
