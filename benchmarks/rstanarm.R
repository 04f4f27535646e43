# rstanarm on the formula in arguments[1], with arguments[2] iterations a chain, half for warm-up.
library(rstanarm)
fit <- function(seed) {
  stan_lmer(as.formula(arguments[1]), data,
    prior_intercept = normal(mean(data$y), 10 * sd(data$y)),
    prior_aux = student_t(3, 0, sd(data$y)),
    iter = as.integer(arguments[2]), chains = 4, cores = 2, seed = seed, refresh = 0
  )
}
# Sigma holds variances, which have the same bulk ESS as their roots.
sigma_draws <- function(result) {
  draws <- as.array(result, regex_pars = "^[Ss]igma")
  lapply(seq_len(dim(draws)[2]), function(chain) draws[, chain, ])
}
remark <- function(result) paste(rstan::get_num_divergent(result$stanfit), "divergent")
