# The R contenders, and their side of worker.py.
# Usage: Rscript adapters.R FOLDER ADAPTER PACKAGE REPEATS BUDGET RANK
args <- commandArgs(trailingOnly = TRUE)
folder <- args[1]
rank <- as.integer(args[6])
if (!requireNamespace(args[3], quietly = TRUE)) quit(status = 3)
suppressMessages(library(args[3], character.only = TRUE))

# Each does the timed work and returns a function that reads the answer off the clock.
adapters <- list(
  # For "mgaussian" and the grouped multinomial alike, its lambda is ours.
  glmnet = function(d) {
    classes <- d$family == "multinomial"
    fit <- cv.glmnet(
      d$X, if (classes) factor(d$Y) else d$Y,
      family = if (classes) "multinomial" else "mgaussian", type.multinomial = "grouped",
      lambda = d$lam, foldid = d$folds + 1, standardize = FALSE,
      maxit = 1e7  # its default gives up part of the way along the vowel grid
    )$glmnet.fit
    function() sapply(d$probes, function(k) {
      slopes <- sapply(fit$beta, function(path) path[, k])
      t(if (classes) rbind(fit$a0[, k], slopes) else slopes)
    })
  },
  # It minimizes RSS / 2 + lamA * sum of row norms, so lamA is n times our lambda. Its folds are
  # consecutive runs of norder, and keep the full data's lamA.
  rrpack = function(d) {
    fit <- cv.srrr(
      d$Y, d$X, nrank = rank, nfold = max(d$folds) + 1, norder = order(d$folds),
      modstr = list(lamA = nrow(d$X) * d$lam, nlam = length(d$lam))
    )
    function() sapply(d$probes, function(k) fit$V.path[k, , ] %*% t(fit$A.path[k, , ]))
  },
  # No penalty; the answer is the deviance.
  rrvglm = function(d) {
    set.seed(1)
    X <- d$X
    classes <- d$family == "multinomial"
    Y <- if (classes) factor(d$Y) else d$Y
    fit <- rrvglm(Y ~ X, if (classes) multinomial() else poissonff(), Rank = rank)
    function() deviance(fit)
  },
  # The rest tune themselves, and answer with the chosen coefficients, the intercepts first.
  glmnet_default = function(d) {
    set.seed(1)
    fit <- cv.glmnet(d$X, d$Y, family = "mgaussian")
    function() t(sapply(coef(fit, s = "lambda.min"), as.numeric))
  },
  # The last fit on a fine path that has at most `rank` terms.
  glmnet_size = function(d) {
    fit <- glmnet(d$X, d$Y, family = "mgaussian", nlambda = 1000, lambda.min.ratio = 1e-3, dfmax = rank)
    k <- max(which(fit$df <= rank))
    function() t(rbind(fit$a0[, k], sapply(fit$beta, function(path) path[, k])))
  },
  # It refuses a response that is all but constant in a fold, which then keeps only its mean.
  glmnet_each = function(d) {
    fits <- lapply(seq_len(ncol(d$Y)), function(k) tryCatch(
      suppressWarnings(cv.glmnet(d$X, d$Y[, k], family = d$family, foldid = d$folds + 1)),
      error = function(e) NULL
    ))
    function() t(sapply(seq_along(fits), function(k) {
      if (!is.null(fits[[k]])) return(as.numeric(coef(fits[[k]], s = "lambda.min")))
      c(get(d$family)()$linkfun(mean(d$Y[, k])), numeric(ncol(d$X)))
    }))
  },
  # Neither sofar nor r4 has intercepts, so their problems have a mean of zero.
  # The adaptive group lasso on both sides drops whole predictors and whole responses. Its own
  # screening comes first: without that it is slower on wide data.
  sofar = function(d) {
    set.seed(1)
    fit <- sofar(
      d$Y, d$X, nrank = rank, ic.type = "GIC", screening = TRUE,
      control = list(methodA = "adglasso", methodB = "adglasso")
    )
    function() cbind(0, fit$V %*% (fit$D * t(fit$U)))
  },
  # It fits every rank whatever its maxrank says. The answer is PIC's choice at the rank given.
  r4 = function(d) {
    set.seed(1)
    fit <- r4(d$Y, d$X, method = "entrywise", ic.type = "PIC")
    function() cbind(0, t(fit$coef.path[rank, 3, , ]))
  }
)

load_problem <- function(name) {
  path <- function(part) file.path(folder, name, part)
  doubles <- function(part) readBin(path(part), "double", file.size(path(part)) / 8)
  shape <- doubles("shape")
  block <- file(path("block"), "rb")
  on.exit(close(block))
  columns <- function(count) `dim<-`(readBin(block, "double", shape[1] * count), c(shape[1], count))
  list(
    Y = columns(shape[3]), X = columns(shape[2]), lam = doubles("lam"), folds = doubles("folds"),
    probes = doubles("probes") + 1, family = readLines(path("family"))
  )
}

memory <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("\\D", "", line)) * 1024 / 1e6
}

adapter <- adapters[[args[2]]]
if (dir.exists(file.path(folder, "warm-up"))) invisible(try(adapter(load_problem("warm-up")), TRUE))
clock <- file.path(folder, "clock")
for (name in list.files(folder, "^[0-9]+$")) {
  invisible(gc())
  cat("5", file = "/proc/self/clear_refs")
  base <- memory("VmRSS")
  problem <- load_problem(name)
  times <- c()
  while (length(times) < as.integer(args[4]) && sum(times) < as.numeric(args[5])) {
    file.create(clock)
    times <- c(times, system.time(answer <- adapter(problem))[["elapsed"]])
    unlink(clock)
    if (length(times) == 1) peak <- memory("VmHWM") - base
  }
  writeBin(c(min(times), peak, answer()), file.path(folder, name, "result"))
}
