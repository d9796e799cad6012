/* A record may have been stored in a narrower dtype than the job's. That rounding can make a difference, or hide one.
 */
#ifndef RD_ANSWERS_VALUES_NARROWING_H
#define RD_ANSWERS_VALUES_NARROWING_H

#include "answers/verdict.h"

/* The most that it adds to the relative error of a pair, or of one of its channels. It is 0 if neither record was
 * narrowed. `rms` is that of the elements. */
double rd_narrowing_error(struct rd_batch *const batches[2], const struct rd_kept *const records[2], double rms);

/* For a pair that agrees but for such an error. It is uncompared if the user asked for a closer look than that. */
enum rd_ground rd_narrowing_ground(const struct rd_diff_options *options, double error);

#endif
