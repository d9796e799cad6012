/* Making one tensor of gathered records. They are joined only if they come from one attempt, and have each element
 * once.
 *
 * Records say where they lie in their portion's tensor, if capture knew. An *arrangement* gives the rest. */
#ifndef RD_MODEL_JOIN_H
#define RD_MODEL_JOIN_H

#include "model/division.h"
#include "model/whole.h"

/* How several tensors make one. A number from 0 on is the axis along which they follow one another. */
enum { RD_AS_COPIES = -1, RD_AS_TERMS = -2, RD_AS_ONE = -3 };

struct rd_arrangement {
    int portions;      /* With RD_AS_ONE, all records count as those of one portion. */
    int members;       /* Those of one portion, unless they have places. They go in the order of their ranks. */
    bool skips_copies; /* Along an axis, a member with the bytes of an earlier one is its copy. */
};

enum rd_join { RD_JOINED, RD_JOIN_MISFIT, RD_JOIN_MISSING_SHARD, RD_JOIN_MIXED_ATTEMPTS };

/* Returns an enum rd_join, or -ENOMEM. Without a share, the rows of the portions follow one another.
 * This puts the members in the order of their portions, and chooses the first version. */
int rd_whole_join(struct rd_whole *whole, struct rd_arrangement arrangement, const struct rd_share *share);

/* Whether any member has a place of its own. */
bool rd_whole_has_places(const struct rd_whole *whole);

#endif
