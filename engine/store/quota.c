#include "store/quota.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define FOLDER_BYTES (64 * RD_KIB)
#define DISK_BLOCK_BYTES 4096

void rd_quota_free(struct rd_quota *quota)
{
    free(quota->segments.items);
    free(quota->indexes.items);
}

bool rd_quota_add(struct rd_quota *quota, struct rd_sealed_file file)
{
    if (!rd_quota_is_set(quota))
        return true;
    struct rd_sealed_files *files = file.type == RD_FILE_INDEX ? &quota->indexes : &quota->segments;
    if (!rd_grow(&files->items, &files->capacity, files->count + 1, sizeof(file)))
        return false;
    file.nbytes = rd_round_up(file.nbytes, DISK_BLOCK_BYTES);
    quota->sealed_bytes += file.nbytes;

    /* A large snapshot's segment may be sealed before an older one. */
    size_t at = files->count++;
    for (; at > 0 && files->items[at - 1].number > file.number; at--)
        files->items[at] = files->items[at - 1];
    files->items[at] = file;
    return true;
}

static uint64_t used_bytes(const struct rd_quota *quota, const struct rd_unsealed_use *use)
{
    /* Attachments are over their share only just after an open, which evicts some. No record must go for those. */
    uint64_t share = quota->limit_bytes / RD_ATTACHMENT_SHARE;
    uint64_t attachment_bytes = rd_min(rd_max(use->attachment_bytes, RD_ATTACHMENT_RESERVE_BYTES), share);
    return FOLDER_BYTES + quota->sealed_bytes + use->segment_bytes + use->index_bytes + attachment_bytes;
}

static struct rd_quota_decision decide(enum rd_quota_action action)
{
    return (struct rd_quota_decision){.action = action};
}

static struct rd_quota_decision evict_oldest(struct rd_quota *quota, struct rd_sealed_files *files)
{
    struct rd_sealed_file victim = files->items[0];
    files->count--;
    memmove(files->items, files->items + 1, files->count * sizeof(victim));
    quota->evicting = true;
    quota->evicting_bytes = victim.nbytes;
    return (struct rd_quota_decision){.action = RD_QUOTA_EVICT, .victim = victim};
}

struct rd_quota_decision rd_quota_make_room(struct rd_quota *quota, const struct rd_unsealed_use *use, uint64_t nbytes)
{
    if (used_bytes(quota, use) + nbytes <= quota->limit_bytes)
        return decide(RD_QUOTA_FITS);
    if (quota->evicting)
        return decide(RD_QUOTA_WAIT);

    if (quota->segments.count) {
        uint32_t oldest_sealed = quota->segments.items[0].number;
        if (!use->oldest_segment || use->oldest_segment > oldest_sealed)
            return evict_oldest(quota, &quota->segments);
        if (use->endable_segment && use->endable_segment < oldest_sealed)
            return decide(RD_QUOTA_END_SEGMENT);
    }
    if (use->sealing_segment)
        return decide(RD_QUOTA_WAIT);
    if (quota->indexes.count)
        return evict_oldest(quota, &quota->indexes);
    return decide(use->ending_index ? RD_QUOTA_WAIT : RD_QUOTA_NEVER);
}

void rd_quota_evicted(struct rd_quota *quota)
{
    assert(quota->evicting);
    quota->evicting = false;
    quota->sealed_bytes -= quota->evicting_bytes;
}
