# A REML fit of the terms in arguments[1] to each column y0, y1, ..., on two cores. With
# arguments[2] = "refit", the first fit's structure is reused.
library(lme4)
responses <- grep("^y[0-9]+$", names(data), value = TRUE)
design <- data[setdiff(names(data), responses)]
model <- as.formula(arguments[1])
afresh <- function(name) lmer(model, cbind(design, y = data[[name]]))
fit <- function(seed) {
  first <- afresh(responses[1])
  each <- if (arguments[2] == "refit") function(name) refit(first, data[[name]]) else afresh
  parallel::mclapply(responses, function(name) VarCorr(each(name)), mc.cores = 2)
}
remark <- function(result) paste(sum(sapply(result, inherits, "VarCorr.merMod")), "fitted")
