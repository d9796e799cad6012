#include "store/loans.h"

#include <string.h>

#define LEAST_LOAN_BYTES (16 * RD_KIB) /* A shorter one is copied if another follows, so that it uses up no item. */
/* An open block may linger. One whose bytes are thinly spread must not keep much of the arena from the producers. */
#define MOST_HELD_UNITS 6

static bool hold(struct rd_loans *loans, const struct rd_offer *offer, uint32_t nbytes)
{
    if (offer->arena_offset >= loans->held_from && offer->arena_offset + nbytes <= loans->held_to)
        return true;
    uint32_t from = (uint32_t)(offer->arena_offset / RD_ARENA_GRAIN);
    uint32_t to = (uint32_t)((offer->arena_offset + nbytes + RD_ARENA_GRAIN - 1) / RD_ARENA_GRAIN);
    uint32_t more = (uint32_t)rd_arena_units_of(offer->arena, from, to) & ~loans->held_units;
    if (more && __builtin_popcount(loans->held_units | more) > MOST_HELD_UNITS)
        return false;
    rd_arena_hold(offer->arena, more);
    loans->arena = offer->arena;
    loans->held_units |= more;
    uint64_t unit_bytes = (uint64_t)offer->arena->unit_grains * RD_ARENA_GRAIN;
    loans->held_from = offer->arena_offset / unit_bytes * unit_bytes;
    loans->held_to = loans->held_from + unit_bytes;
    return true;
}

bool rd_loans_take(struct rd_loans *loans, unsigned char *block, uint32_t block_offset, uint32_t nbytes,
                   const struct rd_offer *offer)
{
    if (!offer->arena || !nbytes || rd_offer_lead(offer, block_offset) || !hold(loans, offer, nbytes))
        return false;
    if (loans->count) {
        struct rd_loan *last = &loans->items[loans->count - 1];
        if (last->bytes + last->nbytes == offer->bytes && last->block_offset + last->nbytes == block_offset) {
            last->nbytes += nbytes;
            return true;
        }
        if (last->nbytes < LEAST_LOAN_BYTES) {
            memcpy(block + last->block_offset, last->bytes, last->nbytes);
            loans->count--;
        }
    }
    if (loans->count == RD_MAX_LOANS)
        return false;
    loans->items[loans->count++] = (struct rd_loan){offer->bytes, block_offset, nbytes};
    return true;
}

static void add_part(struct rd_io *io, const unsigned char *bytes, uint32_t nbytes)
{
    if (nbytes)
        io->parts[io->part_count++] = (struct iovec){.iov_base = (void *)bytes, .iov_len = nbytes};
}

void rd_loans_gather(struct rd_loans *loans, struct rd_io *io)
{
    io->parts = loans->parts;
    io->part_count = 0;
    uint32_t gathered = 0;
    for (int i = 0; i < loans->count; i++) {
        const struct rd_loan *loan = &loans->items[i];
        uint32_t head = (uint32_t)rd_min(-loan->block_offset % RD_IO_ALIGN, loan->nbytes);
        uint32_t tail = (loan->nbytes - head) % RD_IO_ALIGN;
        uint32_t start = loan->block_offset + head, whole_bytes = loan->nbytes - head - tail;
        memcpy(io->data + loan->block_offset, loan->bytes, head);
        memcpy(io->data + start + whole_bytes, loan->bytes + head + whole_bytes, tail);
        if (!whole_bytes)
            continue;
        add_part(io, io->data + gathered, start - gathered);
        add_part(io, loan->bytes + head, whole_bytes);
        gathered = start + whole_bytes;
    }
    if (gathered)
        add_part(io, io->data + gathered, io->nbytes - gathered);
}

void rd_loans_return(struct rd_loans *loans)
{
    rd_arena_let_go(loans->arena, loans->held_units);
    loans->held_units = 0;
    loans->held_to = 0;
    loans->count = 0;
}
