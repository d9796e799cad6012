/* Loans: stretches of a block whose bytes stay in the host's arena, and are written from there. Writer only.
 *
 * O_DIRECT moves whole pages. So bytes can be lent only if they have the same place within a page in the arena as in
 * the file, and what a loan has in its first and last partial page is copied into the block after all.
 * Sizes that are multiples of 64 bytes keep the places the same. After other sizes, records are copied, until a gap in
 * the file restores that (spool.c). An arena that is smaller than staging_size lends nothing. */
#ifndef RD_STORE_LOANS_H
#define RD_STORE_LOANS_H

#include "arena.h"
#include "sink/sink.h"

#define RD_MAX_LOANS 16

/* Bytes of a live lease. */
struct rd_offer {
    struct rd_arena *arena; /* It is the same in all offers. NULL stands for no offer. */
    const unsigned char *bytes;
    uint64_t arena_offset;
};

struct rd_loan {
    const unsigned char *bytes;
    uint32_t block_offset;
    uint32_t nbytes;
};

/* One block's loans, in order. */
struct rd_loans {
    struct rd_loan items[RD_MAX_LOANS];
    int count;
    struct rd_arena *arena;
    uint32_t held_units;
    uint64_t held_from, held_to; /* The offsets of one of those units. */
    struct iovec parts[2 * RD_MAX_LOANS + 1];
};

/* How far the offer's place within a page lies past that of `offset`. */
static inline uint32_t rd_offer_lead(const struct rd_offer *offer, uint64_t offset)
{
    return (uint32_t)((offer->arena_offset - offset) % RD_IO_ALIGN);
}

/* Borrow `nbytes` for their place in `block`. Returns false if the caller must copy them there. */
bool rd_loans_take(struct rd_loans *loans, unsigned char *block, uint32_t block_offset, uint32_t nbytes,
                   const struct rd_offer *offer);
/* Copy the loans' edges into the block, and give `io` the parts that make up its bytes. No loan may follow. */
void rd_loans_gather(struct rd_loans *loans, struct rd_io *io);
void rd_loans_return(struct rd_loans *loans);

#endif
