/* Aligning two streams of operator calls, either of which may have calls that the other lacks.
 *
 * The streams are cut at anchors, which are calls that agree in their source. A short stretch between two is aligned
 * for the best score. A long one is cut again by values, and then by names. So the time is n log n for any streams. */
#include <stdlib.h>

#include "answers/diff/operator_stream.h"

#define MOST_CELLS 65536 /* A stretch is short if the product of its two lengths is no more than this. */

struct stretch {
    uint32_t first[2], end[2];
};

struct entry {
    uint64_t digest;
    uint32_t side, call;
};

struct anchor {
    uint32_t calls[2];
    uint32_t before; /* The anchor before this one, in the longest chain that ends here. */
};

static void pair(struct rd_operator_stream *s, uint32_t a, uint32_t b)
{
    s[0].calls[a].partner = b;
    s[1].calls[b].partner = a;
}

/* It is 0 for calls that cannot be partners. */
static uint32_t score(const struct rd_operator_call *a, const struct rd_operator_call *b)
{
    if (a->evidence[RD_SAME_NAME] != b->evidence[RD_SAME_NAME])
        return 0;
    bool same_values = a->evidence[RD_SAME_VALUES] == b->evidence[RD_SAME_VALUES];
    bool same_inputs = a->inputs && a->inputs == b->inputs;
    return 1 + 8u * same_values + 4u * (a->source == b->source) + 2u * same_inputs + 2u * (a->shapes == b->shapes);
}

static int align_by_score(struct rd_operator_stream *s, struct stretch at)
{
    const struct rd_operator_call *a = s[0].calls + at.first[0], *b = s[1].calls + at.first[1];
    size_t rows = at.end[0] - at.first[0], columns = at.end[1] - at.first[1], width = columns + 1;
    uint32_t *best = calloc((rows + 1) * width, sizeof(*best)); /* The best score from each two calls on. */
    if (!best)
        return -ENOMEM;
    for (size_t i = rows; i-- > 0;) {
        for (size_t j = columns; j-- > 0;) {
            uint32_t *cell = &best[i * width + j];
            uint32_t unpaired = rd_max(cell[1], cell[width]);
            *cell = rd_max(unpaired, cell[width + 1] + score(&a[i], &b[j]));
        }
    }
    for (uint32_t i = 0, j = 0; i < rows && j < columns;) {
        const uint32_t *cell = &best[i * width + j];
        uint32_t gain = score(&a[i], &b[j]);
        if (gain && *cell == cell[width + 1] + gain)
            pair(s, at.first[0] + i++, at.first[1] + j++);
        else if (*cell == cell[width])
            i++;
        else
            j++;
    }
    free(best);
    return 0;
}

static int by_digest(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->digest != b->digest)
        return a->digest < b->digest ? -1 : 1;
    if (a->side != b->side)
        return a->side < b->side ? -1 : 1;
    return (a->call > b->call) - (a->call < b->call);
}

static int by_call_of_a(const void *left, const void *right)
{
    const struct anchor *a = left, *b = right;
    return (a->calls[0] > b->calls[0]) - (a->calls[0] < b->calls[0]);
}

/* Among unpaired calls that agree in the evidence, the Nth of A goes with the Nth of B. If `only_even` is set, there
 * must be as many in both. Returns the number of anchors, which the caller frees, or -ENOMEM. */
static int find_anchors(const struct rd_operator_stream *s, struct stretch at, enum rd_evidence evidence,
                        bool only_even, struct anchor **anchors)
{
    size_t most = (size_t)at.end[0] - at.first[0] + at.end[1] - at.first[1] + 1, count = 0;
    struct entry *entries = calloc(most, sizeof(*entries));
    *anchors = calloc(most, sizeof(**anchors));
    if (!entries || !*anchors) {
        free(entries);
        return -ENOMEM;
    }
    for (uint32_t side = 0; side < 2; side++)
        for (uint32_t i = at.first[side]; i < at.end[side]; i++)
            if (s[side].calls[i].partner == RD_NONE)
                entries[count++] = (struct entry){s[side].calls[i].evidence[evidence], side, i};
    qsort(entries, count, sizeof(*entries), by_digest);

    int found = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t counts[2] = {};
        for (; end < count && entries[end].digest == entries[first].digest; end++)
            counts[entries[end].side]++;
        if (only_even && counts[0] != counts[1])
            continue;
        for (size_t i = first; i < first + rd_min(counts[0], counts[1]); i++)
            (*anchors)[found++] = (struct anchor){.calls = {entries[i].call, entries[i + counts[0]].call}};
    }
    free(entries);
    qsort(*anchors, (size_t)found, sizeof(**anchors), by_call_of_a);
    return found;
}

/* Find the longest chain of anchors that is in order in both streams, and give its last. Returns 0 or -ENOMEM. */
static int chain_anchors(struct anchor *anchors, uint32_t count, uint32_t *last)
{
    uint32_t *ends = calloc(count + 1, sizeof(*ends)); /* For each length, the chain that ends earliest in B. */
    if (!ends)
        return -ENOMEM;
    uint32_t longest = 0;
    ends[0] = RD_NONE;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t low = 0, high = longest;
        while (low < high) {
            uint32_t middle = (low + high + 1) / 2;
            if (anchors[ends[middle]].calls[1] < anchors[i].calls[1])
                low = middle;
            else
                high = middle - 1;
        }
        anchors[i].before = ends[low];
        ends[low + 1] = i;
        longest = rd_max(longest, low + 1);
    }
    *last = ends[longest];
    free(ends);
    return 0;
}

static int align(struct rd_operator_stream *s, struct stretch at, enum rd_evidence evidence)
{
    uint64_t cells = (uint64_t)(at.end[0] - at.first[0]) * (at.end[1] - at.first[1]);
    if (cells <= MOST_CELLS && evidence != RD_SAME_SOURCE)
        return cells ? align_by_score(s, at) : 0;
    if (evidence == RD_EVIDENCE_END)
        return 0;

    struct anchor *anchors;
    uint32_t last = RD_NONE;
    int count = find_anchors(s, at, evidence, evidence != RD_SAME_NAME, &anchors);
    int rc = count < 0 ? count : chain_anchors(anchors, (uint32_t)count, &last);
    for (uint32_t i = last; i != RD_NONE && rc == 0; i = anchors[i].before) {
        uint32_t a = anchors[i].calls[0], b = anchors[i].calls[1];
        pair(s, a, b);
        rc = align(s, (struct stretch){.first = {a + 1, b + 1}, .end = {at.end[0], at.end[1]}}, evidence + 1);
        at.end[0] = a;
        at.end[1] = b;
    }
    free(anchors);
    return rc < 0 ? rc : align(s, at, evidence + 1);
}

/* A call that has only moved goes with its like, wherever that is. */
static int pair_moved_calls(struct rd_operator_stream *s, struct stretch all, enum rd_evidence evidence)
{
    struct anchor *anchors;
    int count = find_anchors(s, all, evidence, true, &anchors);
    for (int i = 0; i < count; i++)
        pair(s, anchors[i].calls[0], anchors[i].calls[1]);
    free(anchors);
    return rd_min(count, 0);
}

int rd_streams_align(struct rd_operator_stream streams[2])
{
    struct stretch all = {.end = {streams[0].call_count, streams[1].call_count}};
    int rc = align(streams, all, RD_SAME_SOURCE);
    if (rc == 0)
        rc = pair_moved_calls(streams, all, RD_SAME_VALUES);
    return rc < 0 ? rc : pair_moved_calls(streams, all, RD_SAME_SOURCE);
}
