# Writes vegan_mite.csv: some rows of each kind of score. Run with vegan 2.6-4.
library(vegan)
data(mite, mite.env)
H <- decostand(mite, "hellinger")
models <- list(
  whole = H ~ SubsDens + WatrCont + Substrate + Topo + Shrub,
  partial = H ~ SubsDens + WatrCont + Substrate + Condition(Topo + Shrub)
)
wanted <- c(1, 35, 70, "Brachy", "LCIL", "Trimalc2", "SubsDens", "WatrCont", "share",
            "SubstrateLitter", "SubstrateSphagn4", "SubstrateBarepeat", "TopoBlanket", "ShrubNone")
out <- NULL
for (model in names(models)) for (scale in c(FALSE, TRUE)) for (scaling in 1:3) {
  fit <- rda(models[[model]], mite.env, scale = scale)
  all <- scores(fit, 1:2, c("sp", "wa", "lc", "bp", "cn"), scaling = scaling)
  all$biplot <- all$biplot[1:2, ]  # the dummies depend on the reference level
  all$shares <- rbind(share = fit$CCA$eig[1:2] / fit$tot.chi)
  for (kind in names(all)) {
    name <- intersect(rownames(all[[kind]]), wanted)
    values <- signif(all[[kind]][name, , drop = FALSE], 8)
    out <- rbind(out, data.frame(model, scale, scaling, kind, name, values))
  }
}
write.csv(out, "vegan_mite.csv", row.names = FALSE, quote = FALSE)
