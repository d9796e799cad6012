#include "model/matches.h"

#include <stdlib.h>

#define MOST_TRIED 256 /* Of the scorers that begin as a rollout does. */
#define GRAM 3         /* So many tokens in a row seldom come by chance. */

/* A run's sequences, sorted by their tokens and then by their order. Those with the same tokens are a group. */
struct sorted {
    const struct rd_sequences *run;
    const struct rd_sequence **items;
    uint32_t *group_ends; /* By place. */
};

/* What is known of a group of scorers. It is kept at the group's first place. */
struct group {
    uint32_t used;     /* So many of its scorers were got, or passed over. */
    uint32_t last;     /* The one that was got last. */
    int64_t reloads;   /* Of the first rollout that has its tokens. */
    bool is_wanted;    /* Some rollout has its tokens. */
    bool is_recurring; /* Rollouts with other weights have them too. */
    bool is_exact;     /* Some rollout has just its tokens. */
};

struct matching {
    struct rd_matches *result;
    const struct rd_sequences *rollouts;
    struct sorted scorers;
    struct group *groups;
    uint32_t *group_of;  /* By rollout: the first place of its scorers' group, or RD_NONE. */
    uint32_t *group_for; /* By scorer: the same for its own group. */
};

uint32_t rd_common_length(const struct rd_sequence *a, const struct rd_sequence *b)
{
    uint32_t length = 0;
    while (length < a->length && length < b->length && rd_ids_agree(a->ids[length], b->ids[length]))
        length++;
    return length;
}

/* Sorting */

static int compare_ids(const struct rd_sequence *a, const int64_t *ids, uint32_t length)
{
    for (uint32_t i = 0; i < a->length && i < length; i++)
        if (a->ids[i] != ids[i])
            return a->ids[i] < ids[i] ? -1 : 1;
    return (a->length > length) - (a->length < length);
}

static int by_ids(const void *left, const void *right)
{
    const struct rd_sequence *a = *(const struct rd_sequence *const *)left;
    const struct rd_sequence *b = *(const struct rd_sequence *const *)right;
    int order = compare_ids(a, b->ids, b->length);
    return order ? order : (a > b) - (a < b);
}

static void sort_scorers(struct matching *m)
{
    struct sorted *s = &m->scorers;
    uint32_t count = (uint32_t)s->run->count;
    for (uint32_t i = 0; i < count; i++)
        s->items[i] = &s->run->items[i];
    qsort((void *)s->items, count, sizeof(void *), by_ids);
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_ids(s->items[end], s->items[first]->ids, s->items[first]->length) == 0)
            end++;
        for (uint32_t place = first; place < end; place++) {
            s->group_ends[place] = end;
            m->group_for[s->items[place] - s->run->items] = first;
        }
    }
}

/* The first place whose sequence does not come before these ids. */
static uint32_t place_of(const struct sorted *s, const int64_t *ids, uint32_t length)
{
    uint32_t low = 0, high = (uint32_t)s->run->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (compare_ids(s->items[middle], ids, length) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Groups */

static uint32_t group_with(const struct sorted *s, const int64_t *ids, uint32_t length)
{
    uint32_t place = place_of(s, ids, length);
    return place < s->run->count && compare_ids(s->items[place], ids, length) == 0 ? place : RD_NONE;
}

/* A scorer takes in the last token that was sampled, or leaves it out. */
static uint32_t exact_group(const struct matching *m, const struct rd_sequence *rollout)
{
    if (!rollout->known_length)
        return RD_NONE;
    uint32_t group = group_with(&m->scorers, rollout->ids, rollout->length);
    return group == RD_NONE ? group_with(&m->scorers, rollout->ids, rollout->taken_length) : group;
}

/* The earliest scorer that goes on after the first `length` of a rollout's tokens. */
static uint32_t longer_group(const struct matching *m, const struct rd_sequence *rollout, uint32_t length,
                             bool may_share)
{
    const struct sorted *s = &m->scorers;
    uint32_t known = rd_min(rollout->known_length, length), found = RD_NONE;
    uint32_t place = known ? place_of(s, rollout->ids, known) : RD_NONE;
    for (int tried = 0; place < s->run->count && tried < MOST_TRIED; tried++, place = s->group_ends[place]) {
        uint32_t common = rd_common_length(rollout, s->items[place]);
        if (common < known)
            break;
        bool fits = common >= length && (may_share || !m->groups[place].is_exact);
        if (fits && (found == RD_NONE || s->items[place] < s->items[found]))
            found = place;
    }
    return found;
}

/* The longest scorer that ends within a rollout. It comes just before it, or is the beginning of one that does. */
static uint32_t shorter_group(const struct matching *m, const struct rd_sequence *rollout)
{
    const struct sorted *s = &m->scorers;
    uint32_t length = rollout->known_length;
    for (int tried = 0; length && tried < MOST_TRIED; tried++) {
        uint32_t place = place_of(s, rollout->ids, length);
        if (place < s->run->count && compare_ids(s->items[place], rollout->ids, length) == 0)
            return m->groups[place].is_exact ? RD_NONE : place;
        length = place ? rd_min(rd_common_length(rollout, s->items[place - 1]), length - 1) : 0;
    }
    return RD_NONE;
}

/* A later turn goes on after an earlier one, a trainer cuts a long rollout short, and it may replace the last token. */
static uint32_t inexact_group(const struct matching *m, const struct rd_sequence *rollout)
{
    uint32_t group = longer_group(m, rollout, rollout->length, rollout->prompt_length < rollout->length);
    if (group == RD_NONE)
        group = shorter_group(m, rollout);
    bool has_own_tokens = rollout->prompt_length < rollout->taken_length; /* Other samples share its prompt. */
    if (group != RD_NONE || !has_own_tokens)
        return group;
    group = longer_group(m, rollout, rollout->taken_length, false);
    return group != RD_NONE && m->scorers.items[group]->length <= rollout->length ? group : RD_NONE;
}

static int64_t reloads_of(const struct matching *m, size_t rollout)
{
    return m->rollouts->passes[m->rollouts->items[rollout].last_pass].reloads;
}

static void find_groups(struct matching *m)
{
    for (size_t i = 0; i < m->rollouts->count; i++) {
        m->group_of[i] = exact_group(m, &m->rollouts->items[i]);
        if (m->group_of[i] != RD_NONE)
            m->groups[m->group_of[i]].is_exact = true;
    }
    for (size_t i = 0; i < m->rollouts->count; i++) {
        if (m->group_of[i] == RD_NONE)
            m->group_of[i] = inexact_group(m, &m->rollouts->items[i]);
        if (m->group_of[i] == RD_NONE)
            continue;
        struct group *group = &m->groups[m->group_of[i]];
        group->reloads = group->is_wanted ? group->reloads : reloads_of(m, i);
        group->is_recurring |= group->reloads != reloads_of(m, i);
        group->is_wanted = true;
    }
}

/* Choosing within a group */

/* The passes that can have scored the rollouts of one set of weights. */
struct window {
    uint32_t first, last;
};

/* Nothing is scored before it has been generated. If the scorers all came earlier, the runs were not of one job. */
static bool comes_in_time(const struct matching *m, const struct rd_sequence *rollout, const struct rd_sequence *scorer)
{
    const struct rd_sequences *run = m->scorers.run;
    uint64_t generated_ns = m->rollouts->passes[rollout->last_pass].time_ns;
    return run->passes[scorer->first_pass].time_ns >= generated_ns ||
           run->passes[run->items[run->count - 1].first_pass].time_ns < m->rollouts->passes->time_ns;
}

/* Where the weights are counted, a rollout gets the first scorer since the rollouts of the weights before. */
static uint32_t choose_in_window(struct matching *m, uint32_t rollout, struct window window)
{
    uint32_t first = m->group_of[rollout], end = m->scorers.group_ends[first];
    struct group *group = &m->groups[first];
    const struct rd_sequence *const *items = m->scorers.items;
    while (first + group->used < end && (items[first + group->used]->first_pass < window.first ||
                                         !comes_in_time(m, &m->rollouts->items[rollout], items[first + group->used])))
        group->used++;
    uint32_t place = first + group->used;
    if (place == end || (group->is_recurring && items[place]->first_pass > window.last))
        return group->is_recurring ? RD_NONE : first;
    const struct rd_rows_source *passes = m->scorers.run->passes;
    group->used +=
        place + 1 < end && passes[items[place + 1]->first_pass].step == passes[items[place]->first_pass].step;
    return place;
}

/* Otherwise the same tokens go together in their order, as when both runs train on one batch again and again. */
static uint32_t choose_in_turn(struct matching *m, uint32_t rollout)
{
    uint32_t first = m->group_of[rollout], end = m->scorers.group_ends[first];
    struct group *group = &m->groups[first];
    while (m->rollouts->generates && !m->scorers.run->generates && first + group->used + 1 < end &&
           !comes_in_time(m, &m->rollouts->items[rollout], m->scorers.items[first + group->used]))
        group->used++;
    if (first + group->used < end)
        return group->last = first + group->used++;
    return m->rollouts->generates ? group->last : RD_NONE;
}

/* Match the rollouts from `first` up to `end`, which had the same weights. Returns the first pass for the next. */
static uint32_t choose_scorers(struct matching *m, const uint32_t *first, const uint32_t *end, uint32_t first_pass)
{
    const struct sorted *s = &m->scorers;
    uint32_t earliest_end = RD_NONE, latest_end = 0, next_pass = first_pass;
    for (const uint32_t *rollout = first; rollout < end; rollout++) {
        uint32_t group = m->group_of[*rollout];
        if (group == RD_NONE || m->groups[group].is_recurring)
            continue;
        earliest_end = rd_min(earliest_end, s->items[s->group_ends[group] - 1]->first_pass);
        latest_end = rd_max(latest_end, s->items[s->group_ends[group] - 1]->first_pass);
    }
    struct window window = {.first = first_pass, .last = earliest_end == RD_NONE ? RD_NONE : latest_end};
    for (const uint32_t *rollout = first; rollout < end; rollout++) {
        uint32_t place = RD_NONE;
        if (m->group_of[*rollout] != RD_NONE)
            place = reloads_of(m, *rollout) < 0 ? choose_in_turn(m, *rollout) : choose_in_window(m, *rollout, window);
        m->result->scorers[*rollout] = place == RD_NONE ? RD_NONE : (uint32_t)(s->items[place] - s->run->items);
        m->result->count += place != RD_NONE;
        if (place != RD_NONE)
            next_pass = rd_max(next_pass, s->items[place]->first_pass + 1);
    }
    return earliest_end == RD_NONE ? next_pass : rd_max(next_pass, earliest_end + 1);
}

static int by_reloads(const void *left, const void *right, void *matching)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    int64_t x = reloads_of(matching, a), y = reloads_of(matching, b);
    return x != y ? (x > y) - (x < y) : (a > b) - (a < b);
}

static int choose_all_scorers(struct matching *m)
{
    size_t count = m->rollouts->count;
    uint32_t *order = calloc(count + 1, sizeof(*order)), first_pass = 0;
    if (!order)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof(*order), by_reloads, m);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && reloads_of(m, order[end]) == reloads_of(m, order[first]))
            end++;
        first_pass = choose_scorers(m, order + first, order + end, first_pass);
    }
    free(order);
    size_t got = 0;
    for (uint32_t place = 0; place < m->scorers.run->count; place = m->scorers.group_ends[place]) {
        m->result->spare_scorers += !m->groups[place].is_wanted;
        got += m->groups[place].is_wanted ? m->scorers.group_ends[place] - place : 0;
    }
    m->result->repeated_scorers = got - rd_min(got, m->result->count);
    return 0;
}

/* Sequences whose tokens differ */

/* The spare scorers, by a few tokens in a row. Start from all zeros. */
struct grams {
    struct rd_table keys;
    uint32_t *owners; /* By key: the place of the first that has it. */
    size_t capacity;
    uint32_t *votes; /* By place. */
};

static int list_grams(struct grams *g, const struct matching *m)
{
    for (uint32_t place = 0; place < m->scorers.run->count; place = m->scorers.group_ends[place]) {
        const struct rd_sequence *scorer = m->scorers.items[place];
        for (uint32_t i = 0; i + GRAM <= scorer->length && !m->groups[place].is_wanted; i++) {
            size_t known = g->keys.count;
            int key = rd_table_add_key(&g->keys, scorer->ids + i, GRAM * sizeof(int64_t));
            if (key < 0 || !rd_grow(&g->owners, &g->capacity, (size_t)key + 1, sizeof(*g->owners)))
                return -ENOMEM;
            g->owners[key] = (size_t)key < known ? g->owners[key] : place;
        }
    }
    return 0;
}

/* The spare scorer that has the most of what a rollout generated, or RD_NONE. */
static uint32_t likest_scorer(struct grams *g, const struct rd_sequence *rollout)
{
    uint32_t first = rollout->prompt_length + GRAM <= rollout->length ? rollout->prompt_length : 0, best = RD_NONE;
    for (int is_clearing = 0; is_clearing < 2; is_clearing++) {
        for (uint32_t i = first; i + GRAM <= rollout->length; i++) {
            int key = rd_table_find_key(&g->keys, rollout->ids + i);
            if (key < 0 || !g->owners)
                continue;
            uint32_t owner = g->owners[key];
            g->votes[owner] = is_clearing ? 0 : g->votes[owner] + 1;
            if (!is_clearing && (best == RD_NONE || g->votes[owner] > g->votes[best]))
                best = owner;
        }
    }
    return best;
}

/* Two samples of one prompt part for good. Two encodings of one text meet again. Returns 1 if these do, or an error. */
static int meet_again(const struct rd_sequence *rollout, const struct rd_sequence *scorer)
{
    struct rd_table pairs = {};
    uint32_t common = rd_common_length(rollout, scorer), shared = 0;
    int rc = 0;
    for (uint32_t i = common; i + 2 <= scorer->length && rc >= 0; i++)
        rc = rd_table_add_key(&pairs, scorer->ids + i, 2 * sizeof(int64_t));
    uint32_t first = rollout->prompt_length < rollout->length ? rd_max(common, rollout->prompt_length) : common;
    for (uint32_t i = first; i + 2 <= rollout->length && rc >= 0; i++)
        shared += rd_table_find_key(&pairs, rollout->ids + i) >= 0;
    rd_table_free(&pairs);
    return rc < 0 ? rc : shared >= 2 && 2 * (shared + 1) >= rollout->length - first;
}

/* The spare scorer that begins most like a rollout. */
static uint32_t nearest_scorer(const struct matching *m, const struct rd_sequence *rollout)
{
    uint32_t best = RD_NONE, longest = 0;
    for (uint32_t i = 0; i < m->scorers.run->count; i++) {
        uint32_t common = rd_common_length(rollout, &m->scorers.run->items[i]);
        if (!m->groups[m->group_for[i]].is_wanted && (best == RD_NONE || common > longest)) {
            best = i;
            longest = common;
        }
    }
    return best;
}

/* Either run may have left out some sequences of the other. But one that has none of its own left has not. */
static int find_odd_pair(struct matching *m, struct grams *g)
{
    struct rd_matches *result = m->result;
    uint32_t first_left = RD_NONE;
    size_t left = 0, alike = 0;
    for (uint32_t i = 0; i < m->rollouts->count; i++) {
        if (m->group_of[i] != RD_NONE || !m->rollouts->items[i].known_length)
            continue;
        first_left = left++ ? first_left : i;
        uint32_t place = likest_scorer(g, &m->rollouts->items[i]);
        int rc = place == RD_NONE ? 0 : meet_again(&m->rollouts->items[i], m->scorers.items[place]);
        if (rc < 0)
            return rc;
        if (rc && alike++ == 0) {
            result->odd_rollout = i;
            result->odd_scorer = (uint32_t)(m->scorers.items[place] - m->scorers.run->items);
        }
    }
    bool have_roles = m->rollouts->generates && !m->scorers.run->generates;
    result->is_odd_for_sure = left && (!result->count || !have_roles || alike >= rd_min(left, result->spare_scorers));
    if (result->is_odd_for_sure && !alike) {
        result->odd_rollout = first_left;
        result->odd_scorer = nearest_scorer(m, &m->rollouts->items[first_left]);
    }
    return 0;
}

static int match(struct matching *m)
{
    sort_scorers(m);
    find_groups(m);
    int rc = choose_all_scorers(m);
    if (rc < 0 || !m->result->spare_scorers || m->result->count == m->rollouts->count)
        return rc;
    struct grams grams = {.votes = calloc(m->scorers.run->count, sizeof(uint32_t))};
    rc = grams.votes ? list_grams(&grams, m) : -ENOMEM;
    if (rc == 0)
        rc = find_odd_pair(m, &grams);
    rd_table_free(&grams.keys);
    free(grams.owners);
    free(grams.votes);
    return rc;
}

int rd_match_sequences(struct rd_matches *matches, const struct rd_sequences *rollouts,
                       const struct rd_sequences *scorers)
{
    size_t count = scorers->count + 1;
    *matches = (struct rd_matches){
        .scorers = calloc(rollouts->count + 1, sizeof(uint32_t)), .odd_rollout = RD_NONE, .odd_scorer = RD_NONE};
    struct matching m = {
        .result = matches,
        .rollouts = rollouts,
        .scorers = {.run = scorers,
                    .items = (const struct rd_sequence **)calloc(count, sizeof(void *)),
                    .group_ends = calloc(count, sizeof(uint32_t))},
        .groups = calloc(count, sizeof(struct group)),
        .group_of = calloc(rollouts->count + 1, sizeof(uint32_t)),
        .group_for = calloc(count, sizeof(uint32_t)),
    };
    bool has_room =
        matches->scorers && m.scorers.items && m.scorers.group_ends && m.groups && m.group_of && m.group_for;
    int rc = has_room ? match(&m) : -ENOMEM;
    free((void *)m.scorers.items);
    free(m.scorers.group_ends);
    free(m.groups);
    free(m.group_of);
    free(m.group_for);
    return rc;
}

void rd_matches_free(struct rd_matches *matches)
{
    free(matches->scorers);
    matches->scorers = NULL;
}
