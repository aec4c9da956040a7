"""The statistics of solved fits, under each loss: deviances, log-likelihoods and dispersions."""
