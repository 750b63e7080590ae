# Writes cutoff_answers.json: Rscript cutoff_answers.R > cutoff_answers.json
suppressMessages({library(pROC); library(survey)})
pima <- MASS::Pima.te
measures <- c("threshold", "tp", "fn", "fp", "tn", "sensitivity", "specificity", "ppv", "npv")
get_coordinates <- function(marker, at) {
  as.list(coords(roc(pima$type, marker, quiet = TRUE), at, input = "threshold", ret = measures))
}

pima$weight <- 1 + pima$npreg
pima$psu <- (seq_len(nrow(pima)) - 1) %/% 4
pima$event <- as.numeric(pima$type == "Yes")
pima$positive <- as.numeric(pima$glu >= 140)
design <- svydesign(~psu, weights = ~weight, data = pima)
means <- svymean(~ I(positive * event) + event + I(positive * (1 - event)), design)
names(means) <- c("tp", "event", "fp")
log_ratio <- svycontrast(means, quote(log(tp / event) - log(fp / (1 - event))))

cat(jsonlite::toJSON(list(
  youden = lapply(pima[c("glu", "bmi", "ped", "age")], get_coordinates, "best"),
  glu_140 = get_coordinates(pima$glu, 140),
  negated_glu = get_coordinates(-pima$glu, "best"),
  auc = as.numeric(auc(pima$type, pima$glu, quiet = TRUE)),
  survey = list(
    sensitivity = unname(coef(svymean(~positive, subset(design, event == 1)))),
    ppv = unname(coef(svymean(~event, subset(design, positive == 1)))),
    likelihood_ratio = exp(as.numeric(coef(log_ratio)) + c(0, -1, 1) * qt(0.975, degf(design)) * as.numeric(SE(log_ratio)))
  )
), auto_unbox = TRUE, digits = 12, pretty = TRUE), "\n", sep = "")
