# Runs one R script for timing.time_r. The script sees `data`, whose text columns are factors, and
# the strings `arguments`. It defines fit(seed), which is timed. It may also define
# sigma_draws(result), a list with a draws-by-rows matrix for each chain, and remark(result).
words <- commandArgs(trailingOnly = TRUE)
folder <- words[1]
job <- new.env()
job$data <- read.csv(file.path(folder, "data.csv"), stringsAsFactors = TRUE)
job$arguments <- words[-(1:3)]
suppressMessages(source(words[3], local = job))

record <- function(table, name) {
  write.table(table, file.path(folder, name),
    sep = ",", row.names = FALSE, col.names = FALSE, append = TRUE
  )
}

invisible(file.create(file.path(folder, "started")))
for (call in 0:as.integer(words[2])) {
  set.seed(call + 1)
  start <- Sys.time()
  result <- suppressWarnings(suppressMessages(job$fit(call + 1)))
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  if (!is.null(job$sigma_draws)) {
    chains <- job$sigma_draws(result)
    for (k in seq_along(chains)) record(cbind(k, chains[[k]]), sprintf("draws-%d.csv", call))
  }
  remark <- if (is.null(job$remark)) "" else job$remark(result)
  record(data.frame(seconds, NA, remark), "calls.csv")
}
