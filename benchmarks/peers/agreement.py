"""Kappas, alpha and ICCs from statsmodels, krippendorff and pingouin: agreement.py WIDE_TABLE.

They have no AC1 and no intervals for Fleiss' kappa or alpha, and no report is written.
"""

import sys
from itertools import combinations

import krippendorff
import pandas as pd
import pingouin
from statsmodels.stats import inter_rater

table = pd.read_csv(sys.argv[1], index_col=0)
print(inter_rater.fleiss_kappa(inter_rater.aggregate_raters(table.to_numpy())[0]))
print(krippendorff.alpha(table.to_numpy().T, level_of_measurement="ordinal"))
for pair in combinations(table, 2):
    counts, _ = inter_rater.to_table(table[list(pair)].to_numpy())
    print([inter_rater.cohens_kappa(counts, wt=own).kappa for own in (None, "linear", "quadratic")])
long = table.melt(ignore_index=False, var_name="rater").reset_index()
print(pingouin.intraclass_corr(long, table.index.name, "rater", "value"))
