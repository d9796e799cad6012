/* Measuring two tensors under a layout. */
#ifndef RD_ANSWERS_VALUES_ROWS_H
#define RD_ANSWERS_VALUES_ROWS_H

#include "answers/values/layouts.h"

/* Add the layout's rows after those that the measure has. Its rows must be as long as the layout's columns are many.
 * Returns 0 or -ENOMEM. */
int rd_measure_layout(struct rd_measure *measure, const struct rd_layout_match *layout, const float *const values[2]);

#endif
