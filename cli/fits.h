/* Histograms and their fits to narrow floats, as the columns of `stats`, the lines of `show`, and `stats --merge`. */
#ifndef RD_CLI_FITS_H
#define RD_CLI_FITS_H

#include "cli.h"
#include "stats/fit.h"

#define FIT_HEADINGS ">f16 under", ">over", ">scale", ">e4m3 under", ">over", ">scale", ">e5m2 under", ">over", ">scale"
#define FIT_CSV_HEADINGS_OF(name)                                                                                      \
    (">" name "_underflow_most"), (">" name "_saturate_least"), (">" name "_saturate_most"), (">" name "_scale_log2"), \
        (">" name "_scaled_underflow_most")
#define FIT_CSV_HEADINGS FIT_CSV_HEADINGS_OF("f16"), FIT_CSV_HEADINGS_OF("e4m3"), FIT_CSV_HEADINGS_OF("e5m2")

struct fits {
    struct rd_fit of[RD_NARROW_COUNT];
};

/* Returns `fits`, or NULL if the histogram is NULL or empty. */
const struct fits *fits_of(const struct rd_histogram *histogram, struct fits *fits);
/* Add a row: `cells`, which end with NULL, and then those under the headings above. `fits` may be NULL. */
void table_add_with_fits(struct table *table, const char *const *cells, const struct fits *fits);
void print_histogram(const struct rd_histogram *histogram);
int print_merged(struct arguments *args);

#endif
