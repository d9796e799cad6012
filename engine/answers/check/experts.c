#include "answers/check/experts.h"

#include <stdlib.h>

#include "answers/check/history.h"
#include "answers/check/thresholds.h"

/* One expert's gradients on one rank. */
struct usage {
    uint32_t updates, uses;
    struct rd_streak idle;
    uint32_t longest_pause; /* Among those that have ended. */
};

struct expert {
    struct usage on_rank;
    struct usage busiest; /* That of the rank which used it last. */
};

/* The experts that one record has bits for. */
struct rd_expert_block {
    uint32_t tap;
    uint32_t owner; /* 1 + its rank, if each rank has experts of its own. Otherwise 0. */
    struct rd_expert_range range;
    uint32_t bank; /* Its number, once every rank has been read. */
    struct expert *experts;
    uint32_t *ranks;
    size_t rank_count, rank_capacity;
};

/* What the experts of one router have in common. */
struct bank {
    uint64_t count, unused, idle; /* Those that are idle have waited longer than is surely harmless. */
    uint64_t uses, updates;       /* Summed over those that were used. */
    enum rd_ailment ailment;
};

static bool is_idle(const struct usage *usage)
{
    return usage->idle.count >= rd_check_limits.expert_updates;
}

static void count_update(struct usage *usage, bool is_used, int64_t step)
{
    usage->updates++;
    if (!is_used) {
        rd_streak_extend(&usage->idle, step);
        return;
    }
    usage->uses++;
    usage->longest_pause = rd_max(usage->longest_pause, usage->idle.count);
    usage->idle.count = 0;
}

/* At a steady rate, its uses are as likely in any updates. This takes the chance that all precede the idle ones. */
static bool has_stopped(const struct usage *usage, size_t expert_count)
{
    uint32_t idle = usage->idle.count;
    if (!is_idle(usage))
        return false;
    double chance = (double)expert_count;
    for (uint32_t i = 0; i < usage->uses && chance >= rd_check_limits.false_alarms; i++)
        chance *= (double)(usage->updates - idle - i) / (usage->updates - i);
    return chance < rd_check_limits.false_alarms;
}

/* Returns NULL for lack of memory. */
static struct rd_expert_block *block_of(struct rd_experts *e, uint32_t tap, uint32_t owner,
                                        struct rd_expert_range range)
{
    uint32_t key[] = {tap, owner, range.first, range.count};
    if (!rd_grow(&e->blocks, &e->capacity, e->keys.count + 1, sizeof(*e->blocks)))
        return NULL;
    int number = rd_table_add_key(&e->keys, key, sizeof(key));
    if (number < 0)
        return NULL;
    struct rd_expert_block *block = &e->blocks[number];
    if (!block->experts) {
        *block = (struct rd_expert_block){.tap = tap, .owner = owner, .range = range};
        block->experts = calloc(range.count, sizeof(*block->experts));
        e->count += range.count;
    }
    return block->experts ? block : NULL;
}

int rd_experts_add(struct rd_experts *e, const struct rd_record *record, uint32_t tap, const struct rd_facts *facts)
{
    if (!facts->experts.count || record->dtype != RD_I64 || !record->stats->numeric || record->stats->finite != 1)
        return 0;
    struct rd_expert_block *block = block_of(e, tap, facts->is_per_rank ? record->rank + 1 : 0, facts->experts);
    if (!block)
        return -ENOMEM;
    uint64_t bits = (uint64_t)record->stats->max.i;
    for (uint32_t i = 0; i < block->range.count; i++)
        count_update(&block->experts[i].on_rank, bits >> i & 1, record->step);
    return 0;
}

int rd_experts_end_rank(struct rd_experts *e, uint32_t rank)
{
    for (size_t i = 0; i < e->keys.count; i++) {
        struct rd_expert_block *block = &e->blocks[i];
        if (!block->experts->on_rank.updates)
            continue;
        if (!rd_grow(&block->ranks, &block->rank_capacity, block->rank_count + 1, sizeof(*block->ranks)))
            return -ENOMEM;
        block->ranks[block->rank_count++] = rank;
        for (struct expert *x = block->experts; x < block->experts + block->range.count; x++) {
            if (!x->busiest.updates || x->on_rank.idle.count < x->busiest.idle.count)
                x->busiest = x->on_rank;
            x->on_rank = (struct usage){};
        }
    }
    return 0;
}

/* Returns the number of the block's bank, or -ENOMEM. */
static int bank_of(struct rd_table *keys, const struct rd_expert_block *block, const struct rd_catalog *catalog)
{
    uint64_t key[] = {block->range.bank, (uintptr_t)catalog->taps[block->tap].model, block->owner};
    return rd_table_add_key(keys, key, sizeof(key));
}

static void add_to_bank(struct bank *bank, const struct rd_expert_block *block)
{
    for (const struct expert *x = block->experts; x < block->experts + block->range.count; x++) {
        bank->count++;
        bank->unused += !x->busiest.uses;
        bank->idle += is_idle(&x->busiest);
        bank->uses += x->busiest.uses;
        bank->updates += x->busiest.uses ? x->busiest.updates : 0;
    }
}

/* Most of its experts were never used. That is not for lack of tokens, since the others were used in most updates. */
static bool has_collapsed(const struct bank *bank)
{
    return 2 * bank->unused > bank->count && 2 * bank->uses > bank->updates;
}

/* The longest wait from which an expert of this bank has come back, among those with at least half as many uses. */
static uint32_t usual_pause(const struct rd_experts *e, uint32_t bank, uint32_t uses)
{
    uint32_t longest = 0;
    for (const struct rd_expert_block *block = e->blocks; block < e->blocks + e->keys.count; block++)
        for (uint32_t i = 0; block->bank == bank && i < block->range.count; i++)
            if (block->experts[i].busiest.uses >= uses / 2)
                longest = rd_max(longest, block->experts[i].busiest.longest_pause);
    return longest;
}

/* Experts drop out and come back a few at a time, so others' waits excuse nothing once half of them are idle. */
static bool may_come_back(const struct rd_experts *e, const struct rd_expert_block *block, const struct bank *bank,
                          const struct usage *usage)
{
    if (2 * bank->idle >= bank->count)
        return false;
    uint32_t idle = usage->idle.count, pause = usual_pause(e, block->bank, usage->uses);
    if (idle / rd_check_limits.expert_updates >= pause) /* The others hardly pause at all. */
        return false;
    return idle < rd_check_limits.expert_patience || idle < rd_check_limits.pause_margin * pause;
}

/* What this expert shows by itself. */
static enum rd_ailment ailment_of(const struct rd_experts *e, const struct rd_expert_block *block,
                                  const struct bank *bank, const struct usage *usage)
{
    if (!usage->uses)
        return is_idle(usage) && has_collapsed(bank) ? RD_ROUTER_COLLAPSED : RD_HEALTHY;
    return has_stopped(usage, e->count) && !may_come_back(e, block, bank, usage) ? RD_EXPERT_DROPPED : RD_HEALTHY;
}

/* A router has one finding. A collapse explains its dropped experts too. */
static void diagnose(const struct rd_experts *e, const struct rd_expert_block *block, struct bank *bank)
{
    for (uint32_t i = 0; i < block->range.count && bank->ailment != RD_ROUTER_COLLAPSED; i++) {
        enum rd_ailment ailment = ailment_of(e, block, bank, &block->experts[i].busiest);
        if (ailment)
            bank->ailment = ailment;
    }
}

static void set_aside(const struct rd_symptom *symptom, const struct usage *usage, struct rd_check_answer *answer)
{
    if (!usage->uses) {
        rd_check_set_aside(answer, RD_GROUND_NEVER_CHOSEN, symptom->tap.name);
        return;
    }
    answer->waiting_experts++;
    if (usage->idle.count > answer->longest_wait.counts[0])
        answer->longest_wait = *symptom;
}

/* Each idle expert is in its router's finding, or else is set aside. */
static void report(const struct rd_experts *e, const struct rd_expert_block *block, const struct bank *bank,
                   const struct rd_catalog *catalog, struct rd_check_answer *answer)
{
    for (uint32_t i = 0; i < block->range.count; i++) {
        const struct usage *usage = &block->experts[i].busiest;
        if (!is_idle(usage))
            continue;
        struct rd_symptom symptom = {
            .ailment = bank->ailment,
            .step = usage->idle.first_step,
            .tap = catalog->taps[block->tap],
            .is_of_expert = true,
            .expert = block->range.first + i,
            .counts = {usage->idle.count, usage->uses},
        };
        if (!bank->ailment) {
            set_aside(&symptom, usage, answer);
            continue;
        }
        if (ailment_of(e, block, bank, usage) != bank->ailment)
            symptom.step = INT64_MAX; /* It is only listed. Another gives the finding its step and its evidence. */
        if (bank->ailment == RD_ROUTER_COLLAPSED) {
            symptom.counts[0] = bank->unused;
            symptom.counts[1] = bank->count;
            symptom.value = usage->updates;
        }
        for (size_t rank = 0; rank < block->rank_count; rank++)
            rd_check_add(answer, &symptom, block->ranks[rank]);
    }
}

void rd_experts_conclude(struct rd_experts *e, const struct rd_catalog *catalog, struct rd_check_answer *answer)
{
    if (!e->keys.count)
        return;
    answer->is_checked[RD_CHECK_IDLE_EXPERTS] = true;
    struct rd_table keys = {};
    struct bank *banks = calloc(e->keys.count, sizeof(*banks));
    int number = banks ? 0 : -ENOMEM;
    for (size_t i = 0; i < e->keys.count && number >= 0; i++) {
        number = bank_of(&keys, &e->blocks[i], catalog);
        e->blocks[i].bank = (uint32_t)number;
        if (number >= 0)
            add_to_bank(&banks[number], &e->blocks[i]);
    }
    for (size_t i = 0; i < e->keys.count && number >= 0; i++)
        diagnose(e, &e->blocks[i], &banks[e->blocks[i].bank]);
    for (size_t i = 0; i < e->keys.count && number >= 0; i++)
        report(e, &e->blocks[i], &banks[e->blocks[i].bank], catalog, answer);
    answer->lacks_memory |= number < 0;
    rd_table_free(&keys);
    free(banks);
}

void rd_experts_free(struct rd_experts *e)
{
    for (size_t i = 0; i < e->keys.count; i++) {
        free(e->blocks[i].experts);
        free(e->blocks[i].ranks);
    }
    free(e->blocks);
    rd_table_free(&e->keys);
}
