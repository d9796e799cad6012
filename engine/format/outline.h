/* For a reader that asks a run for one step after another: what it keeps, so that a question costs the same however
 * long the run is.
 *
 * An index file's *outline* has its definitions, and the steps of each frame. It is made when a cursor first needs the
 * file. From then on, cursors read only the frames of their steps, and check those afresh. */
#ifndef RD_OUTLINE_H
#define RD_OUTLINE_H

#include "format/run.h"

/* Load the frames that may have a filter's steps. The index borrows its definitions. Returns 0 if the file must be
 * loaded whole instead, as when it is damaged. */
int rd_outline_load(struct rd_run *run, struct rd_rank *rank, struct rd_index_file *file, const struct rd_filter *filter,
                    struct rd_index *index);
/* Have the run keep outlines, or forget those that it has if they have grown large. It must have no open cursor. */
void rd_outlines_keep(struct rd_run *run);
void rd_outlines_free(struct rd_outlines *outlines);

#endif
