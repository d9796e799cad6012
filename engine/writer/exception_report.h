/* Which launch an exception is about, and what its event says of it. Writer only. */
#ifndef RD_WRITER_EXCEPTION_REPORT_H
#define RD_WRITER_EXCEPTION_REPORT_H

#include "channel/channel.h"
#include "recorder/recorder.h"

/* Find the latest launch in the recorder that fits the alarm and came before it. If there is one, the alarm gets its
 * tap and its step. */
bool rd_exception_find_launch(const struct rd_recorder *recorder, const struct rd_channel *channel,
                              struct rd_alarm *alarm, struct rd_launch *launch);

/* Return as much detail as the scene asks for, or NULL. `launch` may be NULL. The caller frees the text. */
char *rd_exception_detail(const struct rd_recorder *recorder, const struct rd_alarm *alarm,
                          const struct rd_launch *launch, const struct rd_rules *rules);

#endif
