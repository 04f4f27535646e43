# lme4's REML fit, with its defaults, of the formula in arguments[1].
library(lme4)
model <- as.formula(arguments[1])
fit <- function(seed) lmer(model, data)
remark <- function(result) sprintf("criterion %.2f", REMLcrit(result))
