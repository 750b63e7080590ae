# Times cv.glmnet or step on the problem that likelihood_peers.py left in a folder:  Rscript likelihood_peers.R FOLDER
suppressMessages({library(glmnet); library(survival); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
task <- read_json("task.json", simplifyVector = TRUE)
y <- if (task$family == "cox") Surv(task$y[, 1], task$y[, 2]) else task$y
X <- matrix(readBin("X.bin", "double", NROW(y) * task$width), NROW(y))

run <- if (task$peer == "step") {
  terms <- paste0("t", unique(task$groups))
  for (term in unique(task$groups)) assign(paste0("t", term), X[, task$groups == term])
  function() step(coxph(y ~ 1), reformulate(terms), direction = "forward", trace = 0)
} else {
  function() cv.glmnet(X, y, family = task$family, lambda = task$penalties, foldid = task$folds + 1,
                       type.multinomial = "grouped", thresh = c(task$thresh, 1e-7)[1])
}
seconds <- Inf
for (attempt in seq_len(task$runs)) {
  seconds <- min(seconds, sum(system.time(fit <- run())[c("user.self", "sys.self")]))
}

answer <- if (task$peer == "step") {
  list(terms = match(labels(terms(fit)), terms) - 1, loglik = fit$loglik[2])
} else {
  # Penalties x classes x (intercept, columns); Cox's model has no intercept. glmnet quotes twice the loss.
  parts <- lapply(c(coef(fit$glmnet.fit)), function(part) rbind(if (task$family == "cox") 0, as.matrix(part)))
  writeBin(c(do.call(rbind, parts)), "path.bin")
  list(cv_loss = fit$cvm / 2)
}
write_json(c(list(seconds = seconds), answer), "answer.json", digits = NA, auto_unbox = TRUE)
