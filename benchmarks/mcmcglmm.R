# MCMCglmm with a variance for each term in `arguments`. Parameter expansion makes each SD's prior
# half-t(3, sd(y)). The run is the default 13,000 iterations, but none is thinned away.
library(MCMCglmm)
batch <- list(V = 1, nu = 3, alpha.mu = 0, alpha.V = var(data$y))
prior <- list(
  B = list(mu = mean(data$y), V = 100 * var(data$y)),
  R = list(V = 1, nu = 0.002),
  G = setNames(rep(list(batch), length(arguments)), paste0("G", seq_along(arguments)))
)
fit <- function(seed) {
  MCMCglmm(y ~ 1, reformulate(arguments), data = data, prior = prior, thin = 1, verbose = FALSE)
}
sigma_draws <- function(result) list(sqrt(as.matrix(result$VCV)))
