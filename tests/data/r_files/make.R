# Writes the synthetic files in this directory: Rscript make.R
trial <- data.frame(
  dose = c(1.5, NA, 3),
  visits = c(2L, NA, 4L),
  smoker = c(TRUE, NA, FALSE),
  site = c("Z\u00fcrich", NA, "Bern"),
  arm = factor(c("placebo", NA, "drug"), c("placebo", "drug")),
  grade = ordered(c("worse", "same", "better"), c("worse", "same", "better")),
  enrolled = as.Date(c("2020-02-29", NA, "1955-01-02")),
  sampled = as.POSIXct(c("2020-02-29 13:30:00", NA, "2021-01-01 00:00:00"), tz = "UTC"),
  follow_up = as.difftime(c(400, NA, 2), units = "days"),
  row.names = c("P1", "P2", "P3")
)
attr(trial$dose, "label") <- "Daily dose"
trial$sex <- structure(c(2, 9, 1), labels = c(male = 1, female = 2, refused = 9), na_values = 9,
                       class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double"))
trial$stay <- structure(c(108000, NA, 1800), units = "secs", class = c("hms", "difftime"))
trial$scaled <- scale(c(1, 2, 3))
trial$outcome <- survival::Surv(c(5, 6, 7), c(1, 0, 1))
saveRDS(trial, "trial.rds")

cohort <- data.frame(x = 1:3, y = c(2, 4, 7))
split <- list(train = data.frame(x = 1:2, z = 3:4), test = data.frame(x = 5:6, z = 7:8))
expression <- matrix(1:4 / 2, 2, dimnames = list(c("g1", "g2"), c("s1", "s2")))
fit <- lm(y ~ x, cohort)
double_value <- function(x) 2 * x
save(cohort, split, expression, fit, double_value, file = "workspace.RData", compress = "xz")
saveRDS(fit, "model.rds")
