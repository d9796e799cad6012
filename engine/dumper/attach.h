/* What opening a dumper needs of its attachments. */
#ifndef RD_DUMPER_ATTACH_H
#define RD_DUMPER_ATTACH_H

#include "dumper/dumper.h"

/* Evict earlier attempts' attachments until the rest fit their share of max_disk, which may have been lowered. */
void rd_dumper_trim_attachments(struct rd_dumper *dumper);

#endif
