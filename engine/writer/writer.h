/* The writer thread, as the dumper sees it. It runs until the channel's state is CLOSING and the run is ended. It then
 * sets the state to STOPPED. A failure stops no thread: the writer goes on, so that every request is released. */
#ifndef RD_WRITER_WRITER_H
#define RD_WRITER_WRITER_H

#include "channel/channel.h"
#include "store/attachments.h"

struct rd_writer;

/* All four arguments must outlive the writer. */
int rd_writer_start(struct rd_writer **writer, struct rd_channel *channel, const struct rd_rank_folder *folder,
                    struct rd_attachments *attachments, const struct rd_settings *settings, struct rd_error *err);
/* These two are for a writer that has stopped. The second joins it too, and takes NULL. */
void rd_writer_join(struct rd_writer *writer);
void rd_writer_free(struct rd_writer *writer);

/* Fill in the counters that the writer keeps, and add its own drops. Any thread. */
void rd_writer_count(const struct rd_writer *writer, struct rd_counters *counters);
/* The tensors' bytes that have gone through, whether to the disk or to the recorder. Any thread. */
uint64_t rd_writer_finished_bytes(const struct rd_writer *writer);
/* About how long producers have waited for the writer itself, and not for their own devices. Any thread. */
uint64_t rd_writer_holding_up_ns(const struct rd_writer *writer);

#endif
