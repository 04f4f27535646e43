# BayesFactor's Gibbs sampler on the formula in arguments[1], for the usual 10,000 draws.
library(BayesFactor)
model <- as.formula(arguments[1])
fit <- function(seed) lmBF(model, data, posterior = TRUE, iterations = 10000, progress = FALSE)
# A batch's variance is its g times the residual variance.
sigma_draws <- function(result) {
  draws <- matrix(as.numeric(result), ncol = ncol(result), dimnames = list(NULL, colnames(result)))
  list(sqrt(cbind(draws[, grep("^g_", colnames(draws))], 1) * draws[, "sig2"]))
}
