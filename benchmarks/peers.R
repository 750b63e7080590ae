# Times leaps or cv.glmnet on the problem that peers.py left in a folder:  Rscript peers.R FOLDER
suppressMessages({library(glmnet); library(leaps); library(jsonlite)})
setwd(commandArgs(TRUE)[1])
task <- read_json("task.json", simplifyVector = TRUE)
y <- task$y
X <- matrix(readBin("X.bin", "double", length(y) * task$width), length(y))

run <- if (task$peer == "leaps") {
  function() regsubsets(X, y, method = "forward", nvmax = task$steps, really.big = TRUE)
} else {
  function() cv.glmnet(X, y, family = task$family, alpha = task$l1_ratio, lambda = task$penalties,
                       foldid = task$folds + 1)
}
seconds <- Inf
for (attempt in seq_len(task$runs)) {
  seconds <- min(seconds, sum(system.time(fit <- run())[c("user.self", "sys.self")]))
}

answer <- if (task$peer == "leaps") {
  list(terms = fit$vorder[1 + seq_len(task$steps)] - 2)
} else {
  writeBin(c(as.matrix(coef(fit$glmnet.fit))), "path.bin")
  # For the binomial family glmnet quotes deviance, twice the log loss.
  list(cv_loss = fit$cvm / if (task$family == "binomial") 2 else 1)
}
write_json(c(list(seconds = seconds), answer), "answer.json", digits = NA, auto_unbox = TRUE)
