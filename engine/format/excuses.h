/* The evidence on which a value that is not finite may be harmless. `nan` and the triggers share these rules. */
#ifndef RD_FORMAT_EXCUSES_H
#define RD_FORMAT_EXCUSES_H

#include "format/index.h"

/* Whether a record's only fault is -inf that came from masking. Its attributes may be NULL.
 * That -inf is harmless if nothing that is not finite reaches the model's outputs or gradients, which have no excuse.
 */
bool rd_came_from_masking(const struct rd_tap_entry *tap, const char *attributes, const struct rd_stats *stats);

/* Whether a tap that is no gradient measures gradients, as a dump of their norm does. It overflows when they do. */
bool rd_measures_gradients(const struct rd_tap_entry *tap);

/* Whether a gradient's attributes, which may be NULL, say that it is what the optimizer got. */
bool rd_is_final(const char *attributes);

#endif
