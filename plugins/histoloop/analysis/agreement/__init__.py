"""How well raters agree.

Every statistic takes ratings as an array of items by raters, with NaN where a rater gave none,
and returns an `Estimate`: a value with its 95% interval, or no value and the reason. Given each
item's cluster, such as its biopsy, the interval allows for items of one cluster being alike.

`study.study_agreement` computes all of them from a long table of ratings.

These modules import only `scipy` itself, which loads `scipy.special` at its first use. Scoring a
model needs no interval, and so starts a tenth of a second sooner.
"""
