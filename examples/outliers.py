"""Ask DuckDB which rank's gradients stand out from the others', in a run with many ranks.

python examples/outliers.py RUN
"""

import sys
import tempfile

import duckdb

import ringdump

QUERY = """
    SELECT rank, step, name, l2 / median(l2) OVER (PARTITION BY step, name, kind, index, call) AS times_the_median
    FROM read_parquet(?) WHERE l2 > 0
    ORDER BY times_the_median DESC LIMIT 5
"""

with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
    ringdump.open(sys.argv[1]).to_parquet(file.name, kind=["grad_output", "param_grad"])
    for rank, step, name, ratio in duckdb.execute(QUERY, [file.name]).fetchall():
        print(f"rank {rank}, step {step}, {name!r}: {ratio:.3g} times the median")
