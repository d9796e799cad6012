/* The dumper's attribute sets. Any thread gets and releases them under a lock. Dumps and the writer read without it.
 *
 *     IN USE -> RELEASED    its last user has let go, but a request in the ring or the writer may still name it
 *     RELEASED -> IN USE    its text is asked for again, or a new set takes its slot once those requests are finished
 *
 * So the table is as large as the most sets that were needed at once. The recorder holds records for longer than the
 * writer does, and so keeps its own copies of their texts. */
#ifndef RD_CHANNEL_ATTRIBUTES_H
#define RD_CHANNEL_ATTRIBUTES_H

#include <jansson.h>
#include <sys/queue.h>

#include "format/index.h"

#define RD_ATTRIBUTE_SLOTS (1u << 20)
#define RD_ATTRIBUTE_PAGE 1024

struct rd_attribute_slot {
    struct rd_attribute_set set;
    uint32_t id;
    uint64_t users;
    uint64_t position; /* In the ring. The requests of its past users all lie before this. */
    TAILQ_ENTRY(rd_attribute_slot) link;
};

struct rd_attribute_table {
    pthread_mutex_t lock;
    uint32_t owners; /* The dumper, and the graphs that may outlive it. */
    uint32_t fork_count;
    json_t *slots_by_text;
    uint32_t slot_count;
    uint64_t last_serial;
    TAILQ_HEAD(, rd_attribute_slot) released; /* Oldest first. */
    _Atomic uint64_t finished_position;       /* The writer is done with every request before this. */

    struct rd_attribute_slot *pages[RD_ATTRIBUTE_SLOTS / RD_ATTRIBUTE_PAGE]; /* They never move. */
    _Atomic uint32_t ids_in_use[RD_ATTRIBUTE_SLOTS]; /* By slot, or 0. Only the pages that are touched take memory. */
};

/* The table has one owner at first, and is freed when the last one leaves. NULL means no memory. */
struct rd_attribute_table *rd_attribute_table_new(void);
struct rd_attribute_table *rd_attribute_table_share(struct rd_attribute_table *table);
void rd_attribute_table_leave(struct rd_attribute_table *table);

/* Find or add a JSON object, and count one more user of it. Returns its id. */
int rd_attribute_table_intern(struct rd_attribute_table *table, const char *json, struct rd_error *err);
/* Count one user more, or one less. Id 0 needs none, and any other that is not in use gives -EINVAL.
 * All of the leaving user's requests lie before `position` in the ring. */
int rd_attribute_table_retain(struct rd_attribute_table *table, uint32_t id, struct rd_error *err);
int rd_attribute_table_release(struct rd_attribute_table *table, uint32_t id, uint64_t position);

/* An id is 1 + its slot, plus a multiple of the slot count that changes with each reuse. So a stale id is refused. */
static inline uint32_t rd_attribute_slot_number(uint32_t id)
{
    return (id - 1) % RD_ATTRIBUTE_SLOTS;
}

static inline struct rd_attribute_slot *rd_attribute_table_slot(const struct rd_attribute_table *table, uint32_t number)
{
    return &table->pages[number / RD_ATTRIBUTE_PAGE][number % RD_ATTRIBUTE_PAGE];
}

/* The set of an id that came in a request which is not finished. For id 0, its text is NULL. */
static inline struct rd_attribute_set rd_attribute_table_set(const struct rd_attribute_table *table, uint32_t id)
{
    return id ? rd_attribute_table_slot(table, rd_attribute_slot_number(id))->set : (struct rd_attribute_set){};
}

/* Refuse an id that is neither 0 nor in use. */
static inline int rd_attribute_table_check(struct rd_attribute_table *table, uint32_t id, struct rd_error *err)
{
    /* TEXT: pairs with the release in add_user. The ring hands that order on to the writer. */
    if (id && atomic_load_explicit(&table->ids_in_use[rd_attribute_slot_number(id)], memory_order_acquire) != id)
        return rd_fail(err, -EINVAL, "tensor.attributes is not from rd_attributes_get on this dumper, or was released");
    return 0;
}

/* For the writer: it is done with every request before this position. */
static inline void rd_attribute_table_pass(struct rd_attribute_table *table, uint64_t position)
{
    /* FINISHED: pairs with the acquire in reusable_slot, so the writer's reads of a set end before it is replaced. */
    atomic_store_explicit(&table->finished_position, position, memory_order_release);
}

#endif
